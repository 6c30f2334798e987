#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

// The pieces of one line of a label file.
namespace boxserve {

// What spreadsheets put between cells.
inline constexpr std::string_view kCellSeparators = "\t,;";

// The cells of a row, trimmed and still in their quotes. Empty ones at the end are left out.
std::vector<std::string_view> CellsOf(std::string_view row, char separator);

// A name without the quotes around it, if it has any. Throws FAILED_PRECONDITION, naming `line`,
// if a double quote opens it and none follows.
std::string Unquoted(std::string_view cell, int line);

// The class id that is all of a cell.
std::optional<int> IdIn(std::string_view cell);

// A line such as `0: cat` or `cat,0`.
struct NumberedName {
  enum class Style {
    kId,       // `0: cat`, `0,cat`: nothing else is written so.
    kOrdinal,  // `1. cat`, `1) cat`: a place in a list.
    kUnsure,   // `0 cat`, but also `50 km/h` and `4:3`.
  };
  int number;
  std::string_view name;
  Style style;
};
std::optional<NumberedName> NumberThenName(std::string_view line);
std::optional<NumberedName> NameThenNumber(std::string_view line);

}  // namespace boxserve
