#include "core/settings/yaml_values.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "core/base/text.h"

namespace boxserve {
namespace {

// Whether a quote at the start of a value stays open to the end of the line.
bool LeavesQuoteOpen(std::string_view line) {
  char previous = ':';
  for (size_t at = 0; at < line.size() && line[at] != '#'; ++at) {
    const bool starts_value = std::string_view(":-,[{").find(previous) != std::string_view::npos;
    if (starts_value && (line[at] == '"' || line[at] == '\'')) {
      at = line.find(line[at], at + 1);
      if (at == std::string_view::npos) return true;
    }
    if (line[at] != ' ') previous = line[at];
  }
  return false;
}

// yaml-cpp notices an open quote only where the text stops making sense, which may be far below.
std::optional<int> LineOfOpenQuote(std::string_view text, int last_line) {
  const std::vector<std::string_view> lines = Split(text, '\n');
  const auto open = std::ranges::find_if(lines, LeavesQuoteOpen);
  const auto line = static_cast<int>(open - lines.begin()) + 1;
  if (open == lines.end() || line > last_line) return std::nullopt;
  return line;
}

// Editors indent with tabs, and web pages with no-break spaces. YAML takes only spaces there, and
// after a key or a dash.
std::string WithPlainSpaces(std::string_view text) {
  constexpr std::string_view kNoBreakSpace = "\u00A0";
  std::string plain;
  for (std::string_view line : Split(text, '\n')) {
    while (line.starts_with(' ') || line.starts_with('\t') || line.starts_with(kNoBreakSpace)) {
      plain += line.starts_with('\t') ? "  " : " ";
      line.remove_prefix(line.starts_with(kNoBreakSpace) ? kNoBreakSpace.size() : 1);
    }
    std::string rest(line);
    const size_t mark = line.starts_with('-') ? 0 : line.find(':');
    if (mark != line.npos && line.substr(mark + 1).starts_with(kNoBreakSpace)) {
      rest.replace(mark + 1, kNoBreakSpace.size(), " ");
    }
    plain += rest + "\n";
  }
  return plain;
}

}  // namespace

YAML::Node ParseYaml(const std::string& text) {
  std::vector<YAML::Node> documents;
  try {
    // yaml-cpp lets a quote stay open if the text ends with a line end, so it ends with a comment.
    documents = YAML::LoadAll(WithPlainSpaces(text) + "#");
  } catch (const YAML::Exception& error) {
    if (const std::optional<int> line = LineOfOpenQuote(text, error.mark.line + 1)) {
      throw Error(Code::kFailedPrecondition,
                  "line {}: this is not valid YAML (a quote is not closed).", *line);
    }
    throw Error(Code::kFailedPrecondition, "line {}: this is not valid YAML ({}).",
                error.mark.line + 1, Printable(error.msg));
  }
  std::optional<YAML::Node> only;
  for (const YAML::Node& document : documents) {
    if (document.IsNull()) continue;
    if (only) {
      throw Error(Code::kFailedPrecondition,
                  "line {}: a second document starts. Keep one set of `key: value` lines.",
                  document.Mark().line + 1);
    }
    only.emplace(document);
  }
  return only.value_or(YAML::Node());
}

std::string KeyName(const YAML::Node& key) {
  std::string name = Lowercase(Trim(key.Scalar()));
  std::ranges::replace(name, '-', '_');
  std::ranges::replace(name, ' ', '_');
  return name;
}

void Expected(std::string_view what, const YAML::Node& value) {
  const std::string got = value.IsScalar() ? Quoted(value.Scalar())
                          : value.IsNull() ? "nothing"
                                           : Quoted(YAML::Dump(value));
  throw Error(Code::kFailedPrecondition, "expected {}, but got {}.", what, got);
}

std::string Word(const YAML::Node& value) {
  if (!value.IsScalar()) Expected("one word", value);
  return Lowercase(Trim(value.Scalar()));
}

}  // namespace boxserve
