#include "core/settings/label_cells.h"

#include <algorithm>

#include "core/base/error.h"
#include "core/base/strings.h"
#include "core/base/text.h"
#include "core/settings/label_list.h"

namespace boxserve {
namespace {

constexpr std::string_view kDigits = "0123456789";
constexpr std::string_view kIdSeparators = "\t,;:=|";

bool IsOneOf(char c, std::string_view set) { return set.find(c) != std::string_view::npos; }

// The length of the quoted text that starts `text`, quotes included, or 0. Within it, a doubled
// quote stands for one.
size_t QuotedLength(std::string_view text) {
  if (text.empty() || !IsOneOf(text[0], "\"'")) return 0;
  for (size_t at = text.find(text[0], 1); at != text.npos; at = text.find(text[0], at + 2)) {
    if (at + 1 == text.size() || text[at + 1] != text[0]) return at + 1;
  }
  return 0;
}

}  // namespace

std::optional<int> IdIn(std::string_view cell) {
  if (cell.size() > 2 && QuotedLength(cell) == cell.size()) cell = cell.substr(1, cell.size() - 2);
  if (cell.ends_with(".0")) cell.remove_suffix(2);  // As pandas writes a column with gaps.
  return cell.starts_with('-') ? std::nullopt : ParseNumber<int>(cell);
}

std::vector<std::string_view> CellsOf(std::string_view row, char separator) {
  std::vector<std::string_view> cells;
  while (!row.empty()) {
    row.remove_prefix(std::min(row.find_first_not_of(' '), row.size()));
    const size_t quoted = row.starts_with('"') ? QuotedLength(row) : 0;
    const size_t end = std::min(row.find(separator, quoted), row.size());
    cells.push_back(TrimLabel(row.substr(0, end)));
    row.remove_prefix(std::min(end + 1, row.size()));
  }
  while (!cells.empty() && cells.back().empty()) cells.pop_back();
  return cells;
}

std::string Unquoted(std::string_view cell, int line) {
  if (cell.size() > 1 && cell.starts_with('"') && cell.find('"', 1) == cell.npos) {
    throw Error(Code::kFailedPrecondition,
                "line {} opens a quote that is not closed: {}. Close it, or remove it.", line,
                Quoted(cell));
  }
  if (cell.size() <= 2 || QuotedLength(cell) != cell.size()) {
    return std::string(WithoutCurlyQuotes(cell));
  }
  std::string name;
  for (size_t at = 1; at + 1 < cell.size(); at += cell[at] == cell[0] ? 2 : 1) name += cell[at];
  return std::string(TrimLabel(name));
}

std::optional<NumberedName> NumberThenName(std::string_view line) {
  using Style = NumberedName::Style;
  const size_t quoted = QuotedLength(line);
  size_t length = quoted > 0 ? quoted : line.find_first_not_of(kDigits);
  if (length >= line.size()) return std::nullopt;
  const std::string_view decimal = line.substr(length, 3);
  if (decimal == ".0," || decimal == ".0;" || decimal == ".0\t") length += 2;
  const std::optional<int> number = IdIn(line.substr(0, length));
  if (!number) return std::nullopt;

  const std::string_view after = line.substr(length);
  const std::string_view rest = TrimLabel(after);
  if (rest.empty()) return std::nullopt;
  const std::string_view name = TrimLabel(rest.substr(1));
  const bool spaced = rest.size() < after.size();
  if (IsOneOf(rest[0], kIdSeparators)) {
    const bool between_digits = !spaced && rest.size() > 1 && IsOneOf(rest[1], kDigits);
    return NumberedName{*number, name, between_digits ? Style::kUnsure : Style::kId};
  }
  if (after.starts_with(". ") || after.starts_with(".\t") || after.starts_with(')')) {
    return NumberedName{*number, name, Style::kOrdinal};
  }
  if (!spaced) return std::nullopt;
  if (after.starts_with('\t')) return NumberedName{*number, rest, Style::kId};
  return NumberedName{*number, rest.starts_with("- ") ? name : rest, Style::kUnsure};
}

std::optional<NumberedName> NameThenNumber(std::string_view line) {
  const size_t separator = line.find_last_of(kIdSeparators);
  if (separator == line.npos) return std::nullopt;
  const std::string_view name = TrimLabel(line.substr(0, separator));
  const std::optional<int> number = IdIn(TrimLabel(line.substr(separator + 1)));
  if (!number || name.empty()) return std::nullopt;
  return NumberedName{*number, name, NumberedName::Style::kId};
}

}  // namespace boxserve
