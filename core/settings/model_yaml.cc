#include "core/settings/model_yaml.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <functional>
#include <map>

#include "core/api/device_names.h"
#include "core/base/text.h"
#include "core/image/side_limits.h"
#include "core/settings/labels.h"
#include "core/settings/text_file.h"
#include "core/settings/yaml_values.h"

namespace boxserve {
namespace {

namespace fs = std::filesystem;

using KeyReaders = std::map<std::string, std::function<void(const YAML::Node&)>>;

// Ultralytics' name for a setting, and ours.
constexpr auto kAliases = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"names", "labels"},
    {"imgsz", "input_size"},
    {"conf", "min_score"},
    {"iou", "nms_iou"},
    {"max_det", "max_detections"},
});

// These describe a dataset or an export, and say nothing of how to serve the model.
constexpr auto kDescriptiveKeys = std::to_array<std::string_view>(
    {"path",     "train",    "val",       "valid",       "test",      "minival",
     "download", "roboflow", "yaml_file", "kpt_shape",   "kpt_names", "kpt_oks_sigmas",
     "flip_idx", "channels", "author",    "description", "date",      "version",
     "license",  "docs",     "task",      "stride",      "head",      "end2end"});

// An export's metadata.yaml, known by its `stride`, has these too. Elsewhere they are someone's
// attempt at a setting, which must not pass in silence.
constexpr auto kExportKeys = std::to_array<std::string_view>({"batch", "args"});

int SideOf(const YAML::Node& value, int lowest) { return Number(value, lowest, kLongestInputSide); }

Size InputSize(const YAML::Node& value) {
  if (value.IsScalar()) return {SideOf(value, 1), SideOf(value, 1)};
  if (!value.IsSequence() || value.size() < 1 || value.size() > 2) {
    Expected("a number or [height, width]", value);
  }
  return {.width = SideOf(value[value.size() - 1], 1), .height = SideOf(value[0], 1)};
}

Color ColorOf(const YAML::Node& value) {
  if (Word(value) != "rgb" && Word(value) != "bgr") Expected("rgb or bgr", value);
  return Word(value) == "rgb" ? Color::kRgb : Color::kBgr;
}

Scoring ScoringOf(const YAML::Node& value) {
  if (Word(value) == "objectness") return Scoring::kObjectness;
  if (Word(value) == "objectness_times_class") return Scoring::kObjectnessTimesClass;
  if (Word(value) == "softmax") return Scoring::kSoftmax;
  if (Word(value) == "sigmoid") return Scoring::kSigmoid;
  Expected("objectness or objectness_times_class for a YOLO, or softmax or sigmoid for a DETR",
           value);
}

Resize ResizeOf(const YAML::Node& value) {
  if (Word(value) == "stretch") return Resize::kStretch;
  if (Word(value) == "shortest_edge") return Resize::kShortestEdge;
  Expected("stretch or shortest_edge", value);
}

// Some tools divide by their scale, so 255 is refused, and not taken as a factor.
double ScaleOf(const YAML::Node& value) {
  const std::string text = value.IsScalar() ? value.Scalar() : "";
  const size_t slash = text.find('/');
  const auto number = [](const std::string& part) {
    return ParseNumber<double>(Trim(part)).value_or(0);
  };
  const double scale =
      number(text.substr(0, slash)) / (slash == text.npos ? 1 : number(text.substr(slash + 1)));
  if (scale > 0 && scale <= 1) return scale;
  Expected("what each byte is multiplied by, above 0 and at most 1, such as 1/255", value);
}

std::array<float, 3> ForEachChannel(const YAML::Node& value, float lowest) {
  if (!value.IsScalar() && !(value.IsSequence() && value.size() == 3)) {
    Expected("a number, or a list of three", value);
  }
  const auto of = [&](int channel) {
    return Number(value.IsScalar() ? value : value[channel], lowest, 255.0F);
  };
  return {of(0), of(1), of(2)};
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
    const std::string list = Word(value);
    for (const std::string_view name : Split(list, ',')) devices.emplace_back(Trim(name));
    if (devices.back().empty()) devices.pop_back();
  }
  if (devices.empty() || !std::ranges::all_of(devices, IsDeviceName)) Expected(kDeviceNames, value);
  return devices;
}

std::vector<std::string> LabelsOf(const YAML::Node& value, const fs::path& folder,
                                  fs::path& labels_file) {
  if (value.IsScalar()) {
    std::string relative(Trim(value.Scalar()));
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

KeyReaders ReadersInto(ModelConfig& config, const fs::path& yaml, fs::path& labels_file) {
  using Value = const YAML::Node&;
  return {
      {"family", [&](Value v) { config.family = Word(v); }},
      {"labels", [&](Value v) { config.labels = LabelsOf(v, yaml.parent_path(), labels_file); }},
      {"input_size", [&](Value v) { config.input_size = InputSize(v); }},
      {"min_size", [&](Value v) { config.min_size = SideOf(v, 0); }},
      {"max_size", [&](Value v) { config.max_size = SideOf(v, 1); }},
      {"reduce_jpeg_to", [&](Value v) { config.reduce_jpeg_to = SideOf(v, 0); }},
      {"color", [&](Value v) { config.color = ColorOf(v); }},
      {"scoring", [&](Value v) { config.scoring = ScoringOf(v); }},
      {"resize", [&](Value v) { config.resize = ResizeOf(v); }},
      {"scale", [&](Value v) { config.scale = ScaleOf(v); }},
      {"mean", [&](Value v) { config.mean = ForEachChannel(v, 0); }},
      {"std", [&](Value v) { config.deviation = ForEachChannel(v, 0.001F); }},
      {"min_score", [&](Value v) { config.min_score = Number(v, 0.0F, 1.0F); }},
      {"nms_iou", [&](Value v) { config.nms_iou = Number(v, 0.0F, 1.0F); }},
      {"max_detections", [&](Value v) { config.max_detections = Number(v, 1, 1'000'000); }},
      {"device", [&](Value v) { config.devices = DevicesOf(v); }},
      {"precision", [&](Value v) { config.precision = PrecisionOf(v); }},
      {"max_batch", [&](Value v) { config.max_batch = Number(v, 1, 1024); }},
  };
}

std::string OurKeyName(const YAML::Node& key) {
  const std::string name = KeyName(key);
  const auto* alias =
      std::ranges::find(kAliases, name, [](const auto& pair) { return pair.first; });
  return alias == kAliases.end() ? name : std::string(alias->second);
}

[[noreturn]] void RefuseUnknownKey(const std::string& name, const KeyReaders& readers) {
  std::vector<std::string> keys;
  for (const auto& [key, read] : readers) keys.push_back(key);
  const std::string all = fmt::format("{}", fmt::join(keys, ", "));
  for (const auto& [alias, key] : kAliases) keys.emplace_back(alias);
  // Two edits turn any short word into `iou`.
  const bool is_near = name.size() > 3 && !DidYouMean(name, keys).empty();
  if (!is_near) throw Error(Code::kFailedPrecondition, "unknown key. The keys are {}.", all);
  throw Error(Code::kFailedPrecondition, "unknown key. The nearest known one is '{}'.",
              Nearest(name, keys));
}

// Calls `read`, and puts the line and the key before whatever it throws.
void AtKey(const YAML::Node& key, const std::function<void()>& read) {
  try {
    read();
  } catch (const Error& error) {
    throw Error(error.code(), "line {}, key {}: {}", key.Mark().line + 1, Quoted(key.Scalar()),
                error.what());
  }
}

ModelConfig ReadSettings(const YAML::Node& settings, const fs::path& yaml, fs::path& labels_file) {
  if (!settings.IsMap() && !settings.IsNull()) {
    throw Error(Code::kFailedPrecondition,
                "line {}: expected one set of `key: value` lines, with a space after each colon.",
                settings.Mark().line + 1);
  }
  ModelConfig config;
  const KeyReaders readers = ReadersInto(config, yaml, labels_file);
  const bool is_export = std::any_of(settings.begin(), settings.end(), [](const auto& entry) {
    return KeyName(entry.first) == "stride";
  });

  std::map<std::string, std::pair<YAML::Node, YAML::Node>> seen;
  for (const auto& entry : settings) {
    const std::string name = OurKeyName(entry.first);
    if (std::ranges::count(kDescriptiveKeys, name) > 0) continue;
    if (is_export && std::ranges::count(kExportKeys, name) > 0) continue;
    AtKey(entry.first, [&] {
      const auto& [key, value] = seen.try_emplace(name, entry.first, entry.second).first->second;
      const bool repeats = value.IsScalar() && value.Scalar() == entry.second.Scalar();
      if (!key.is(entry.first) && !repeats) {
        throw Error(Code::kFailedPrecondition,
                    "it is given twice, first as {} on line {}. Keep one.", Quoted(key.Scalar()),
                    key.Mark().line + 1);
      }
      if (name == "nc") return;
      if (!readers.contains(name)) RefuseUnknownKey(name, readers);
      readers.at(name)(entry.second);
    });
  }
  if (seen.contains("nc") && config.labels) {
    const auto& [key, count] = seen.at("nc");
    AtKey(key, [&] { CheckClassCount(count, *config.labels); });
  }
  return config;
}

}  // namespace

ModelConfig ReadModelYaml(const fs::path& yaml, fs::path& labels_file) {
  const std::string text = ReadTextFile(yaml);
  try {
    return ReadSettings(ParseYaml(text), yaml, labels_file);
  } catch (const Error& error) {
    throw Error(error.code(), "{}, {}", Quoted(yaml.filename().native()), error.what());
  }
}

}  // namespace boxserve
