#pragma once

#include <exception>
#include <string>
#include <string_view>
#include <vector>

namespace boxserve {

// Skipping a blank line and counting it are both common, and each mislabels the other's files.
struct BlankLine : std::exception {
  explicit BlankLine(int number) : number(number) {}
  int number;
};

// The labels in a text that has a class on each line: bare names, numbered names, or the rows of a
// spreadsheet. docs/models.md has the rules. Where it would have to guess, it throws BlankLine or
// FAILED_PRECONDITION.
std::vector<std::string> LabelsInLines(std::string_view text);

}  // namespace boxserve
