#include "core/tracking/assignment.h"

#include <algorithm>
#include <functional>
#include <limits>
#include <utility>

namespace boxserve {
namespace {

// Each row also has a spare column of its own, worth nothing, so that every row can be matched.
class Matcher {
 public:
  Matcher(const std::vector<std::vector<Candidate>>& rows, int columns)
      : rows_(rows),
        first_spare_(columns),
        columns_(columns + rows.size()),
        column_of_(rows.size(), kUnmatched) {}

  std::vector<int> Solve() && {
    for (int row = 0; std::cmp_less(row, rows_.size()); ++row) {
      if (!rows_[row].empty()) Add(row);
    }
    std::ranges::replace_if(
        column_of_, [this](int column) { return column >= first_spare_; }, kUnmatched);
    return std::move(column_of_);
  }

 private:
  static constexpr double kUnreached = std::numeric_limits<double>::infinity();

  struct Column {
    int row = kUnmatched;
    double gain = 0;  // With that row.
    double price = 0;
    // Of the search that is under way:
    double loss = kUnreached;
    int from_row = kUnmatched;
    double gain_from_row = 0;
    bool settled = false;
  };

  // Finds the chain of rows moving to other columns that makes room for `row` at the least loss.
  void Add(int row) {
    Reach(row, 0);
    int free = SettleNearest();
    while (columns_[free].row != kUnmatched) {
      const Column& taken = columns_[free];
      Reach(taken.row, taken.loss + taken.gain - taken.price);
      free = SettleNearest();
    }
    for (int at = free; at != kUnmatched;) {
      Column& column = columns_[at];
      column.row = column.from_row;
      column.gain = column.gain_from_row;
      at = std::exchange(column_of_[column.row], at);
    }
    // These prices leave every row with a column that is its best buy.
    const double least_loss = columns_[free].loss;
    for (const int index : reached_) {
      Column& column = columns_[index];
      if (column.settled) column.price += least_loss - column.loss;
      column.loss = kUnreached;
      column.settled = false;
    }
    reached_.clear();
    nearest_.clear();
  }

  void Reach(int row, double loss_so_far) {
    const auto offer = [&](int index, double gain) {
      Column& column = columns_[index];
      const double loss = loss_so_far - gain + column.price;
      if (column.settled || loss >= column.loss) return;
      if (column.loss == kUnreached) reached_.push_back(index);
      column.loss = loss;
      column.from_row = row;
      column.gain_from_row = gain;
      nearest_.emplace_back(loss, index);
      std::ranges::push_heap(nearest_, std::greater());
    };
    for (const Candidate& candidate : rows_[row]) offer(candidate.column, candidate.gain);
    offer(first_spare_ + row, 0);
  }

  int SettleNearest() {
    while (true) {
      std::ranges::pop_heap(nearest_, std::greater());
      const int index = nearest_.back().second;
      nearest_.pop_back();
      if (columns_[index].settled) continue;
      columns_[index].settled = true;
      return index;
    }
  }

  const std::vector<std::vector<Candidate>>& rows_;
  const int first_spare_;
  std::vector<Column> columns_;
  std::vector<int> column_of_;
  std::vector<int> reached_;
  std::vector<std::pair<double, int>> nearest_;  // A heap of losses and their columns.
};

}  // namespace

std::vector<int> BestMatching(const std::vector<std::vector<Candidate>>& rows, int columns) {
  return Matcher(rows, columns).Solve();
}

}  // namespace boxserve
