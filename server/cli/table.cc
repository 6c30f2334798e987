#include "server/cli/table.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/base/text.h"

namespace boxserve::cli {
namespace {

// How many terminal columns `text` takes; many Asian characters take two. fmt knows this but only
// shows it in how much it pads, so the text is padded to a width that it cannot exceed.
size_t Width(const std::string& text) {
  const size_t padded_width = text.size();
  const size_t padding = fmt::formatted_size("{:{}}", text, padded_width) - text.size();
  return padded_width - padding;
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
