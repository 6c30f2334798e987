#include "core/settings/labels.h"

#include <algorithm>
#include <optional>

#include "core/base/text.h"
#include "core/settings/label_lines.h"
#include "core/settings/label_list.h"
#include "core/settings/text_file.h"
#include "core/settings/yaml_values.h"

namespace boxserve {
namespace {

std::string LabelName(const YAML::Node& node) {
  if (!node.IsScalar() || TrimLabel(node.Scalar()).empty()) Expected("a label's name", node);
  return std::string(WithoutCurlyQuotes(TrimLabel(node.Scalar())));
}

bool IsClassId(const YAML::Node& node) {
  return node.IsScalar() && ParseNumber<int>(Trim(node.Scalar())).has_value();
}

// `0: cat`, or the other way round, as in a training script's `class_to_idx`.
void AddPairs(const YAML::Node& map, LabelList& labels) {
  const auto is_reversed = [](const auto& pair) {
    return !IsClassId(pair.first) && IsClassId(pair.second);
  };
  const bool id_first = std::none_of(map.begin(), map.end(), is_reversed);
  for (const auto& pair : map) {
    labels.Add(Number(id_first ? pair.first : pair.second, 0, kHighestClassId),
               LabelName(id_first ? pair.second : pair.first), pair.first.Mark().line + 1);
  }
}

std::optional<YAML::Node> ValueOf(const YAML::Node& document, std::string_view key) {
  if (!document.IsMap()) return std::nullopt;
  for (const auto& entry : document) {
    if (KeyName(entry.first) == key) return entry.second;
  }
  return std::nullopt;
}

// Told by the content, since lists are pasted into files of any name. `[background]` and `-` are
// names.
bool IsYamlOrJson(std::string_view text) {
  std::vector<std::string_view> lines = Split(text, '\n');
  std::erase_if(lines, [](auto line) { return Trim(line).empty() || line.starts_with('#'); });
  if (lines.empty()) return false;
  const auto is_item = [](auto line) { return Trim(line).starts_with("- ") || line == "---"; };
  const auto starts_names = [](auto line) {
    return Lowercase(line).starts_with("names:") || Lowercase(line).starts_with("labels:");
  };
  const auto names = std::ranges::find_if(lines, starts_names);
  // Or else it is a title, above lines that are not indented.
  const bool has_names =
      names != lines.end() && (!Trim(*names).ends_with(':') ||
                               (names + 1 != lines.end() && names[1].find_first_of(" \t-[{") == 0));
  const std::string_view first = Trim(lines.front());
  const std::string_view last = Trim(lines.back());
  const bool bracketed = (first.starts_with('[') && last.ends_with(']')) ||
                         (first.starts_with('{') && last.ends_with('}'));
  const bool is_punctuation = lines.size() > 1 && std::ranges::count(lines, ",") > 0;
  const bool closes_early = lines.size() > 1 && first.find_first_of("]}") == first.size() - 1;
  const bool has_items = text.find_first_of(",:\"'") != text.npos;
  return has_names || std::ranges::all_of(lines, is_item) ||
         (bracketed && has_items && !closes_early && !is_punctuation);
}

std::vector<std::string> LabelsInDocument(const YAML::Node& document) {
  for (const char* key : {"names", "labels", "id2label"}) {
    const std::optional<YAML::Node> names = ValueOf(document, key);
    if (!names || IsClassId(*names)) continue;
    std::vector<std::string> labels = LabelsInYaml(*names);
    if (const auto count = ValueOf(document, "nc")) CheckClassCount(*count, labels);
    return labels;
  }
  return LabelsInYaml(document);
}

}  // namespace

std::vector<std::string> LabelsInYaml(const YAML::Node& value) {
  if (!value.IsMap() && !value.IsSequence()) Expected("a list such as [cat, dog]", value);
  LabelList labels;
  if (value.IsMap()) {
    AddPairs(value, labels);
    return labels.Names();
  }
  const auto is_pair = [](const YAML::Node& item) {
    return item.IsMap() && item.size() == 1 && IsClassId(item.begin()->first);
  };
  const bool all_pairs = std::all_of(value.begin(), value.end(), is_pair);
  int position = 0;
  for (const YAML::Node& item : value) {
    if (all_pairs) {
      AddPairs(item, labels);
    } else {
      labels.Add(position++, LabelName(item), item.Mark().line + 1);
    }
  }
  return labels.Names();
}

std::vector<std::string> LabelsInFile(const std::filesystem::path& file) {
  const std::string text = ReadTextFile(file);
  try {
    return IsYamlOrJson(text) ? LabelsInDocument(ParseYaml(text)) : LabelsInLines(text);
  } catch (const BlankLine& blank) {
    throw Error(Code::kFailedPrecondition,
                "line {} of {} is blank. Remove it, or write a name for the class that it holds.",
                blank.number, Quoted(file.filename().native()));
  } catch (const Error& error) {
    throw Error(error.code(), "in {}, {}", Quoted(file.filename().native()), error.what());
  }
}

void CheckClassCount(const YAML::Node& count, const std::vector<std::string>& labels) {
  const int classes = Number(count, 1, kHighestClassId + 1);
  if (classes != std::ssize(labels)) {
    throw Error(Code::kFailedPrecondition,
                "nc says that there are {} classes, but there are {} names. Correct one of them.",
                classes, labels.size());
  }
}

}  // namespace boxserve
