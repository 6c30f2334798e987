#include "core/settings/label_lines.h"

#include <algorithm>
#include <array>
#include <optional>
#include <set>
#include <span>

#include "core/base/error.h"
#include "core/base/strings.h"
#include "core/base/text.h"
#include "core/settings/label_cells.h"
#include "core/settings/label_list.h"

namespace boxserve {
namespace {

using Names = std::vector<std::string>;
using Style = NumberedName::Style;

struct Line {
  int number;
  std::string_view text;
};
using Lines = std::vector<Line>;

// As Heading gives them. Of two columns that may hold the names, the earlier wins.
constexpr auto kNameHeadings = std::to_array<std::string_view>(
    {"displayname", "classname", "classnames", "labelname", "labelnames", "categoryname", "name",
     "names", "label", "labels", "class", "classes", "category"});
constexpr auto kIdHeadings = std::to_array<std::string_view>(
    {"classid", "labelid", "categoryid", "classindex", "id", "index", "idx"});
// Above a single column, only these cannot be the first class. Forms have a field called "name".
constexpr auto kLoneHeadings = std::to_array<std::string_view>(
    {"classname", "classnames", "labelname", "labelnames", "categoryname", "classes"});
constexpr size_t kMostTitleLines = 5;

std::string Heading(std::string_view cell) {
  std::string letters = Lowercase(cell);
  for (const char mark : {' ', '_', '-', '"', ':'}) std::erase(letters, mark);
  return letters;
}

std::optional<size_t> FindColumn(std::span<const std::string_view> header,
                                 std::span<const std::string_view> headings) {
  for (const std::string_view heading : headings) {
    const auto found = std::ranges::find(header, heading, Heading);
    if (found != header.end()) return found - header.begin();
  }
  return std::nullopt;
}

bool IsComment(const Line& line) { return Trim(line.text).starts_with("# "); }

// An empty row of a spreadsheet still has its separators.
bool IsEmptyRow(const Line& line) {
  return TrimLabel(line.text).find_first_not_of(kCellSeparators) == std::string_view::npos;
}

Lines RowsAmong(Lines lines) {
  std::erase_if(lines, [](const Line& line) { return IsEmptyRow(line) || IsComment(line); });
  return lines;
}

[[noreturn]] void RefuseLine(const Line& line, std::string_view problem) {
  throw Error(Code::kFailedPrecondition, "line {}, {}, {}", line.number, Quoted(Trim(line.text)),
              problem);
}

// The rows under a header.
Names ReadRows(std::span<const Line> rows, char separator, size_t columns, size_t name_column,
               std::optional<size_t> id_column) {
  LabelList labels;
  int position = 0;
  int next_line = rows.empty() ? 0 : rows.front().number;
  for (const Line& row : rows) {
    const std::vector<std::string_view> cells = CellsOf(row.text, separator);
    if (cells.size() > columns) RefuseLine(row, "has more cells than the header. Quote the name.");
    const auto cell = [&](size_t column) {
      return column < cells.size() ? Unquoted(cells[column], row.number) : "";
    };
    if (!id_column && row.number != next_line) throw BlankLine(next_line);
    const std::optional<int> id = id_column ? IdIn(cell(*id_column)) : position;
    if (!id) RefuseLine(row, "has no whole number as its class id.");
    if (cell(name_column).empty()) RefuseLine(row, "has no name. Write one.");
    labels.Add(*id, cell(name_column), row.number);
    ++position;
    ++next_line;
  }
  return labels.Names();
}

bool HoldsNumber(std::span<const std::string_view> cells, size_t column) {
  return column < cells.size() && IdIn(cells[column]).has_value();
}

// Ids in the first column may go by any heading, or by none, as pandas writes them.
std::optional<size_t> FindIdColumn(std::span<const std::string_view> header,
                                   std::span<const std::string_view> first_row,
                                   size_t name_column) {
  if (const std::optional<size_t> column = FindColumn(header, kIdHeadings)) return column;
  if (name_column > 0 && HoldsNumber(first_row, 0)) return 0;
  // `name,class` above `cat,1`.
  for (size_t column = 0; column < header.size(); ++column) {
    const bool is_class = std::ranges::count(kNameHeadings, Heading(header[column])) > 0;
    if (column != name_column && is_class && HoldsNumber(first_row, column)) return column;
  }
  return std::nullopt;
}

// A spreadsheet whose header says which of several columns holds the names.
std::optional<Names> ReadTable(std::span<const Line> rows) {
  for (size_t at = 0; at + 1 < rows.size() && at <= kMostTitleLines; ++at) {
    for (const char separator : kCellSeparators) {
      const std::vector<std::string_view> header = CellsOf(rows[at].text, separator);
      const std::vector<std::string_view> first = CellsOf(rows[at + 1].text, separator);
      const std::optional<size_t> name_column = FindColumn(header, kNameHeadings);
      if (!name_column || header.size() < 2 || first.size() < 2) continue;

      const std::optional<size_t> id_column = FindIdColumn(header, first, *name_column);
      // `label,description` above `0,cat` is a numbered list, and `label, tag` is one name.
      const bool is_prose = rows[at].text.find(", ") != std::string_view::npos;
      if (!id_column && (HoldsNumber(first, *name_column) || is_prose)) continue;
      return ReadRows(rows.subspan(at + 1), separator, header.size(), *name_column, id_column);
    }
  }
  return std::nullopt;
}

// Trims the lines, and drops separators that all of them start or end with: a spreadsheet's empty
// columns, or the commas of a pasted list, whose last line may have none.
void TrimLines(Lines& lines) {
  for (Line& line : lines) line.text = TrimLabel(line.text);
  for (const char separator : {',', ';'}) {
    const auto starts = [&](const Line& line) { return line.text.starts_with(separator); };
    const auto ends = [&](const Line& line) { return line.text.ends_with(separator); };
    const Lines filled = RowsAmong(lines);
    if (filled.empty()) return;
    const bool all_start = std::ranges::all_of(filled, starts);
    const bool all_end = ends(filled[0]) && std::all_of(filled.begin(), filled.end() - 1, ends);
    for (Line& line : lines) {
      while (all_start && starts(line)) line.text = TrimLabel(line.text.substr(1));
      while (all_end && ends(line)) {
        line.text = TrimLabel(line.text.substr(0, line.text.size() - 1));
      }
    }
  }
}

// `0 cat`, `1 dog` count classes. `0 km/h`, `50 km/h` and `1 star`, `2 stars` measure something.
bool NumbersAreIds(std::span<const NumberedName> entries) {
  // `0,33 l` and `0,5 l` are decimals.
  const auto starts_with_digit = [](const NumberedName& entry) {
    return ParseNumber<int>(entry.name.substr(0, 1)).has_value();
  };
  std::set<int> numbers;
  std::set<std::string> units;
  for (const NumberedName& entry : entries) {
    numbers.insert(entry.number);
    units.insert(Lowercase(entry.name.substr(0, entry.name.size() - entry.name.ends_with('s'))));
  }
  const auto [lowest, highest] = std::ranges::minmax(entries, {}, &NumberedName::number);
  const auto count = std::ssize(entries);
  const bool repeats = numbers.size() < entries.size();
  if (repeats && std::ranges::all_of(entries, starts_with_digit)) return false;
  if (std::ssize(units) * 2 <= count) return false;
  if (lowest.number == 0) return highest.number < count + count / 2;
  return lowest.number == 1 && count > 1 && highest.number == count;
}

// A name with a bare separator in it may as well be two cells. Prose has a space after each.
bool HasMoreCells(std::string_view name) {
  return std::ranges::any_of(kCellSeparators, [&](char separator) {
    return CellsOf(name, separator).size() > 1 && !name.starts_with('\'') &&
           name.find(std::string{separator, ' '}) == std::string_view::npos;
  });
}

// Lines that each give a class id, under an optional title or header. Nothing if they do not.
std::optional<Names> ReadNumbered(std::span<const Line> rows, decltype(&NumberThenName) parse) {
  std::vector<NumberedName> entries;
  for (const Line& row : rows) {
    if (const std::optional<NumberedName> entry = parse(row.text)) entries.push_back(*entry);
  }
  if (entries.empty() || entries.size() * 2 < rows.size()) return std::nullopt;
  const auto all_are = [&](Style style) {
    return std::ranges::count(entries, style, &NumberedName::style) == std::ssize(entries);
  };
  const bool unsure = all_are(Style::kUnsure) || parse == NameThenNumber;
  const int lowest = std::ranges::min(entries, {}, &NumberedName::number).number;
  if (unsure && !NumbersAreIds(entries)) return std::nullopt;
  if (unsure && entries.size() == 1 && rows.size() > 1) return std::nullopt;
  if (lowest > 1) return std::nullopt;  // Codes that are part of the names, as in `4011: banana`.

  // Once class 0 has a numbered line, what stands above the list cannot be a class.
  const auto is_numbered = [&](const Line& row) { return parse(row.text).has_value(); };
  const bool has_header = std::ranges::any_of(
      kCellSeparators, [&](char separator) { return CellsOf(rows[0].text, separator).size() > 1; });
  if (lowest == 0 || has_header) rows = {std::ranges::find_if(rows, is_numbered), rows.end()};
  if (const auto bare = std::ranges::find_if_not(rows, is_numbered); bare != rows.end()) {
    if (all_are(Style::kUnsure) && lowest != 0) return std::nullopt;
    RefuseLine(*bare, "has no class id, though other lines do. Number every line, or none.");
  }
  if (all_are(Style::kUnsure) && lowest != 0) {
    RefuseLine(rows[0],
               "may start with a class id, a line number or part of the name. Write ids as "
               "`0: cat`, or put each name in double quotes.");
  }

  LabelList labels;
  const int first_id = all_are(Style::kOrdinal) && lowest == 1 ? 1 : 0;
  const bool more_columns = std::ranges::all_of(entries, HasMoreCells, &NumberedName::name);
  for (size_t i = 0; i < rows.size(); ++i) {
    if (more_columns) {
      RefuseLine(rows[i], "has more than an id and a name. Add a header such as `id,name,color`.");
    }
    if (entries[i].name.empty()) RefuseLine(rows[i], "has no name. Write one.");
    labels.Add(entries[i].number - first_id, Unquoted(entries[i].name, rows[i].number),
               rows[i].number);
  }
  return labels.Names();
}

Names ReadBareNames(std::span<const Line> lines) {
  while (!lines.empty() && IsComment(lines.front())) lines = lines.subspan(1);
  while (!lines.empty() && lines.back().text.empty()) lines = lines.first(lines.size() - 1);
  if (lines.size() > 1 && std::ranges::count(kLoneHeadings, Heading(lines[0].text)) > 0) {
    lines = lines.subspan(1);
  }
  Names names;
  for (const Line& line : lines) {
    names.push_back(Unquoted(line.text, line.number));
    if (names.back().empty() || line.text == "\"\"") throw BlankLine(line.number);
  }
  return names;
}

// All the names side by side in one row.
std::optional<Names> ReadSingleRow(const Line& row) {
  const bool is_amount = NumberThenName(row.text).has_value();  // `10,000 won`
  if (is_amount || !HasMoreCells(row.text)) return std::nullopt;
  Names names;
  for (const char separator : kCellSeparators) {
    const std::vector<std::string_view> cells = CellsOf(row.text, separator);
    if (cells.size() < 2) continue;
    for (const std::string_view cell : cells) {
      if (cell.empty()) RefuseLine(row, "has an empty cell. Write a name for its class.");
      names.push_back(Unquoted(cell, row.number));
    }
    break;
  }
  return names;
}

}  // namespace

Names LabelsInLines(std::string_view text) {
  Lines lines;
  for (const std::string_view line : Split(text, '\n')) {
    lines.push_back({static_cast<int>(lines.size()) + 1, line});
  }
  if (std::optional<Names> names = ReadTable(RowsAmong(lines))) return *names;

  TrimLines(lines);
  const Lines rows = RowsAmong(lines);
  for (const auto parse : {NumberThenName, NameThenNumber}) {
    if (std::optional<Names> names = ReadNumbered(rows, parse)) return *names;
  }
  if (rows.size() == 1) {
    if (std::optional<Names> names = ReadSingleRow(rows[0])) return *names;
  }
  return ReadBareNames(lines);
}

}  // namespace boxserve
