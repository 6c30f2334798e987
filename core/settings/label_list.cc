#include "core/settings/label_list.h"

#include <utility>

#include "core/base/error.h"
#include "core/base/strings.h"
#include "core/base/text.h"

namespace boxserve {

void LabelList::Add(int id, const std::string& name, int line) {
  if (id < 0 || id > kHighestClassId) {
    throw Error(Code::kFailedPrecondition, "line {} has the class id {}. Ids run from 0 to {}.",
                line, id, kHighestClassId);
  }
  const Label& first = labels_.try_emplace(id, Label{name, line}).first->second;
  if (first.name != name) {
    throw Error(Code::kFailedPrecondition,
                "class {} is given twice: as {} on line {}, and as {} on line {}. Give each label "
                "an id of its own.",
                id, Quoted(first.name), first.line, Quoted(name), line);
  }
}

std::vector<std::string> LabelList::Names() const {
  std::vector<std::string> names;
  for (const auto& [id, label] : labels_) {
    while (std::ssize(names) < id) names.push_back(std::to_string(names.size()));
    names.push_back(label.name);
  }
  return names;
}

std::string_view TrimLabel(std::string_view text) {
  constexpr std::string_view kNoBreakSpace = "\u00A0";
  text = Trim(text);
  while (text.starts_with(kNoBreakSpace)) text = Trim(text.substr(kNoBreakSpace.size()));
  while (text.ends_with(kNoBreakSpace)) {
    text = Trim(text.substr(0, text.size() - kNoBreakSpace.size()));
  }
  return text;
}

std::string_view WithoutCurlyQuotes(std::string_view name) {
  using Pair = std::pair<std::string_view, std::string_view>;
  for (const auto& [open, close] : {Pair("“", "”"), Pair("‘", "’"), Pair("„", "“")}) {
    const size_t marks = open.size() + close.size();
    if (name.size() > marks && name.starts_with(open) && name.ends_with(close)) {
      return name.substr(open.size(), name.size() - marks);
    }
  }
  return name;
}

}  // namespace boxserve
