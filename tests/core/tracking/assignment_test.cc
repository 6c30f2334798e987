#include "core/tracking/assignment.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

namespace boxserve {
namespace {

using Rows = std::vector<std::vector<Candidate>>;

float BestByTryingAll(const Rows& rows, size_t row, unsigned taken) {
  if (row == rows.size()) return 0;
  float best = BestByTryingAll(rows, row + 1, taken);
  for (const auto [column, gain] : rows[row]) {
    if ((taken >> column & 1) != 0) continue;
    best = std::max(best, gain + BestByTryingAll(rows, row + 1, taken | 1U << column));
  }
  return best;
}

TEST(BestMatching, GainsAsMuchAsTheBestOfAllMatchings) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 2000; ++trial) {
    Rows rows(random() % 7);
    const int columns = static_cast<int>(random() % 7);
    const unsigned levels = trial % 2 == 0 ? 3 : 1000;  // Few of them make ties.
    for (auto& row : rows) {
      for (int column = 0; column < columns; ++column) {
        if (random() % 3 != 0) row.push_back({column, 1.0F + random() % levels});
      }
    }

    const std::vector<int> matched = BestMatching(rows, columns);

    float total = 0;
    for (size_t row = 0; row < rows.size(); ++row) {
      if (matched[row] == kUnmatched) continue;
      ASSERT_EQ(std::ranges::count(matched, matched[row]), 1);
      const auto chosen = std::ranges::find(rows[row], matched[row], &Candidate::column);
      ASSERT_NE(chosen, rows[row].end());
      total += chosen->gain;
    }
    ASSERT_EQ(total, BestByTryingAll(rows, 0, 0)) << "trial " << trial;
  }
}

}  // namespace
}  // namespace boxserve
