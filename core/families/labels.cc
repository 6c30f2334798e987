#include "core/families/labels.h"

#include <cctype>
#include <set>

#include "core/base/error.h"
#include "core/base/strings.h"

namespace boxserve {

bool NamesBackground(const std::string& label) {
  // "0" is what a map from class ids gives the background by leaving it out.
  static const std::set<std::string> kNames = {"background", "backgroundclass", "bg", "na", "none",
                                               "0"};
  std::string letters = Lowercase(label);
  std::erase_if(letters, [](unsigned char c) { return std::ispunct(c) != 0 || c == ' '; });
  return kNames.contains(letters);
}

std::vector<std::string> LabelsByClass(std::vector<std::string> labels, int class_count,
                                       bool first_is_background) {
  const auto given = static_cast<int>(labels.size());
  if (given == 0 || class_count == 0 || given == class_count) return labels;
  if (!first_is_background) {
    throw Error(Code::kFailedPrecondition,
                "The model has {} classes, but {} labels. Give one for each class as `labels` in "
                "its YAML.",
                class_count, given);
  }
  if (class_count == 91 && (given == 80 || given == 81)) {
    throw Error(Code::kFailedPrecondition,
                "The model has 91 classes, as COCO has ids, but {} labels, as it has names. Give "
                "all 91 as `labels` in its YAML, with the background and the unused ids.",
                given);
  }
  // A list that starts at the background lines up with the ids, wherever it ends.
  if (NamesBackground(labels.front()) || given > class_count) return labels;
  if (given < class_count - 1) {
    throw Error(Code::kFailedPrecondition,
                "The model has {} classes besides the background, but {} labels. Give one for "
                "each class as `labels` in its YAML, or a map from class ids, which start at 1.",
                class_count - 1, given);
  }
  labels.insert(labels.begin(), "__background__");
  return labels;
}

}  // namespace boxserve
