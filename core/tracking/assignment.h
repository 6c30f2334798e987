#pragma once

#include <vector>

namespace boxserve {

// A column that a row may be matched with, and what that is worth.
struct Candidate {
  int column = 0;
  float gain = 0;
};

inline constexpr int kUnmatched = -1;

// The matching of greatest total gain: each row's column, or kUnmatched. It is the Hungarian method
// by shortest paths, so its cost follows the number of candidates, not rows x columns.
std::vector<int> BestMatching(const std::vector<std::vector<Candidate>>& rows, int columns);

}  // namespace boxserve
