#include "core/repository/model_yaml.h"

#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <charconv>
#include <functional>
#include <map>
#include <set>
#include <sstream>

#include "core/api/device_names.h"
#include "core/base/error.h"
#include "core/base/text.h"
#include "core/repository/text_file.h"

namespace boxserve {
namespace {

namespace fs = std::filesystem;

constexpr int kLongestSide = 16'384;
constexpr int kMostClasses = 1'000'000;

[[noreturn]] void Expected(std::string_view what, const YAML::Node& value) {
  const std::string got = value.IsScalar() ? Quoted(value.Scalar())
                          : value.IsNull() ? "nothing"
                                           : Quoted(YAML::Dump(value));
  throw Error(Code::kFailedPrecondition, "expected {}, but got {}.", what, got);
}

std::string Trimmed(std::string_view text) {
  const size_t first = text.find_first_not_of(" \t");
  if (first == std::string_view::npos) return "";
  return std::string(text.substr(first, text.find_last_not_of(" \t") - first + 1));
}

std::string Word(const YAML::Node& value) {
  if (!value.IsScalar()) Expected("one word", value);
  std::string word = Trimmed(value.Scalar());
  std::ranges::transform(word, word.begin(), [](unsigned char c) { return std::tolower(c); });
  return word;
}

// Not yaml-cpp's conversion, which reads a leading zero as octal.
template <typename T>
T Number(const YAML::Node& value, T lowest, T highest) {
  const std::string text = value.IsScalar() ? Trimmed(value.Scalar()) : "";
  T number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  const bool in_range = number >= lowest && number <= highest;
  if (error != std::errc() || end != text.data() + text.size() || !in_range) {
    const char* kind = std::is_integral_v<T> ? "whole number" : "number";
    Expected(fmt::format("a {} from {} to {}", kind, lowest, highest), value);
  }
  return number;
}

Size InputSize(const YAML::Node& value) {
  const auto side = [](const YAML::Node& node) { return Number(node, 1, kLongestSide); };
  if (value.IsScalar()) return {side(value), side(value)};
  if (!value.IsSequence() || value.size() != 2) Expected("a number or [height, width]", value);
  return {.width = side(value[1]), .height = side(value[0])};
}

Color ColorOf(const YAML::Node& value) {
  if (Word(value) != "rgb" && Word(value) != "bgr") Expected("rgb or bgr", value);
  return Word(value) == "rgb" ? Color::kRgb : Color::kBgr;
}

Precision PrecisionOf(const YAML::Node& value) {
  for (const Precision precision : kPrecisions) {
    if (Word(value) == Name(precision)) return precision;
  }
  Expected("fp32, tf32, fp16 or bf16", value);
}

std::vector<std::string> DevicesOf(const YAML::Node& value) {
  std::vector<std::string> devices;
  if (value.IsSequence()) {
    for (const YAML::Node& item : value) devices.push_back(Word(item));
  } else {
    std::istringstream list(Word(value));
    for (std::string name; std::getline(list, name, ',');) devices.push_back(Trimmed(name));
  }
  if (devices.empty() || !std::ranges::all_of(devices, IsDeviceName)) Expected(kDeviceNames, value);
  return devices;
}

std::vector<std::string> LabelsInFile(const fs::path& file) {
  std::vector<std::string> labels;
  std::istringstream lines(ReadTextFile(file));
  for (std::string line; std::getline(lines, line);) labels.push_back(Trimmed(line));
  while (!labels.empty() && labels.back().empty()) labels.pop_back();
  // Skipping a blank line and counting it are both common, and each mislabels the other's files.
  if (const auto blank = std::ranges::find(labels, ""); blank != labels.end()) {
    throw Error(Code::kFailedPrecondition,
                "line {} of {} is blank. Remove it, or write a name for the class that it holds.",
                blank - labels.begin() + 1, Quoted(file.filename().native()));
  }
  return labels;
}

std::vector<std::string> LabelsInYaml(const YAML::Node& value) {
  const auto name = [](const YAML::Node& node) {
    if (!node.IsScalar() || Trimmed(node.Scalar()).empty()) Expected("a label's name", node);
    return Trimmed(node.Scalar());
  };
  std::vector<std::string> labels;
  for (const auto& item : value) {
    if (value.IsSequence()) {
      labels.push_back(name(item));
      continue;
    }
    const size_t id = Number(item.first, 0, kMostClasses);
    while (labels.size() <= id) labels.push_back(std::to_string(labels.size()));
    labels[id] = name(item.second);
  }
  return labels;
}

std::vector<std::string> LabelsOf(const YAML::Node& value, const fs::path& folder,
                                  fs::path& labels_file) {
  if (value.IsScalar()) {
    std::string relative = Trimmed(value.Scalar());
    std::ranges::replace(relative, '\\', '/');
    labels_file = folder / relative;
    std::error_code ignored;
    if (!fs::exists(labels_file, ignored)) {
      Expected("a list such as [cat, dog], or the name of a file beside the YAML", value);
    }
  }
  auto labels = value.IsScalar() ? LabelsInFile(labels_file) : LabelsInYaml(value);
  if (labels.empty()) Expected("at least one label", value);
  return labels;
}

YAML::Node Parse(const fs::path& yaml) {
  const std::string name = Quoted(yaml.filename().native());
  std::vector<YAML::Node> documents;
  try {
    documents = YAML::LoadAll(ReadTextFile(yaml));
  } catch (const YAML::Exception& error) {
    throw Error(Code::kFailedPrecondition, "{}, line {}: this is not valid YAML ({}).", name,
                error.mark.line + 1, Printable(error.msg));
  }
  const auto filled = [](const YAML::Node& document) { return !document.IsNull(); };
  const auto first = std::ranges::find_if(documents, filled);
  if (first == documents.end()) return {};
  if (!first->IsMap() || std::ranges::count_if(documents, filled) > 1) {
    throw Error(Code::kFailedPrecondition, "{} must be one set of `key: value` lines.", name);
  }
  return *first;
}

}  // namespace

ModelConfig ReadModelYaml(const fs::path& yaml, fs::path& labels_file) {
  ModelConfig config;
  using Value = const YAML::Node&;
  const std::map<std::string, std::function<void(Value)>> readers = {
      {"family", [&](Value v) { config.family = Word(v); }},
      {"labels", [&](Value v) { config.labels = LabelsOf(v, yaml.parent_path(), labels_file); }},
      {"input_size", [&](Value v) { config.input_size = InputSize(v); }},
      {"min_size", [&](Value v) { config.min_size = Number(v, 0, kLongestSide); }},
      {"max_size", [&](Value v) { config.max_size = Number(v, 1, kLongestSide); }},
      {"reduce_jpeg_to", [&](Value v) { config.reduce_jpeg_to = Number(v, 0, kLongestSide); }},
      {"color", [&](Value v) { config.color = ColorOf(v); }},
      {"min_score", [&](Value v) { config.min_score = Number(v, 0.0F, 1.0F); }},
      {"nms_iou", [&](Value v) { config.nms_iou = Number(v, 0.0F, 1.0F); }},
      {"max_detections", [&](Value v) { config.max_detections = Number(v, 1, 1'000'000); }},
      {"device", [&](Value v) { config.devices = DevicesOf(v); }},
      {"precision", [&](Value v) { config.precision = PrecisionOf(v); }},
      {"max_batch", [&](Value v) { config.max_batch = Number(v, 1, 1024); }},
  };

  std::set<std::string> seen;
  for (const auto& entry : Parse(yaml)) {
    const std::string& key = entry.first.Scalar();
    const auto refuse = [&](std::string_view problem) {
      return Error(Code::kFailedPrecondition, "{}, line {}, key {}: {}",
                   Quoted(yaml.filename().native()), entry.first.Mark().line + 1, Quoted(key),
                   problem);
    };
    const auto reader = readers.find(key);
    if (reader == readers.end()) {
      std::vector<std::string> known;
      known.reserve(readers.size());
      for (const auto& [name, read] : readers) known.push_back(name);
      throw refuse(fmt::format("unknown key. The nearest known one is '{}'.", Nearest(key, known)));
    }
    if (!seen.insert(key).second) throw refuse("it is given twice. Keep one.");
    try {
      reader->second(entry.second);
    } catch (const Error& error) {
      throw refuse(error.what());
    }
  }
  return config;
}

}  // namespace boxserve
