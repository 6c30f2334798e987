#include "server/cli/table.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/base/text.h"

namespace boxserve::cli {
namespace {

// Terminal columns, by fmt's reckoning, which knows that many Asian characters take two.
size_t Width(const std::string& text) {
  return 2 * text.size() - fmt::formatted_size("{:{}}", text, text.size());
}

}  // namespace

std::string Table(const Rows& rows, std::string_view alignment) {
  std::vector<size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) {
      widths[i] = std::max(widths[i], Width(Printable(row[i])));
    }
  }
  std::string table;
  for (const auto& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string cell = Printable(row[i]);
      const std::string padding(widths[i] - Width(cell), ' ');
      const bool right = i < alignment.size() && alignment[i] == 'r';
      line += "  " + (right ? padding + cell : cell + padding);
    }
    table += line.substr(0, line.find_last_not_of(' ') + 1) + '\n';
  }
  return table;
}

}  // namespace boxserve::cli
