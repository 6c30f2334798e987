#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace boxserve {

// Mask::runs holds the lengths of runs of pixels, row by row, which are in turn outside and inside
// the object. The first is outside, and is the only one that may be empty.
constexpr bool IsInsideRun(size_t index) { return index % 2 == 1; }

// Adds the next `length` pixels to `runs`, which may start out empty.
inline void AppendRun(std::vector<uint32_t>& runs, bool inside, size_t length) {
  if (runs.empty()) runs.push_back(0);
  if (length == 0) return;
  if (inside != IsInsideRun(runs.size() - 1)) runs.push_back(0);
  runs.back() += static_cast<uint32_t>(length);
}

}  // namespace boxserve
