#include "core/families/masks.h"

#include <algorithm>
#include <cmath>
#include <span>
#include <utility>
#include <vector>

#include "core/api/run_lengths.h"

namespace boxserve {
namespace {

struct Tap {
  int low;
  int high;
  float weight;
};

// One axis: the image's `original` pixels lie from `offset` for `length` in the network's input,
// which has `cells_per_pixel` cells of the plane to each pixel.
std::vector<Tap> Taps(int first, int count, int original, int offset, int length,
                      double cells_per_pixel, int cells) {
  // The edge of the image does not blend with the padding beyond it.
  const double lowest = std::floor(offset * cells_per_pixel);
  const double highest =
      std::min<double>(cells, std::ceil((offset + length) * cells_per_pixel)) - 1;
  std::vector<Tap> taps;
  taps.reserve(count);
  for (int pixel = first; pixel < first + count; ++pixel) {
    const double centre = ((pixel + 0.5) * length / original + offset) * cells_per_pixel - 0.5;
    const double at = std::clamp(centre, lowest, highest);
    const int low = static_cast<int>(at);
    taps.push_back({low, std::min(low + 1, cells - 1), static_cast<float>(at - low)});
  }
  return taps;
}

std::vector<std::span<const Tap>> GroupByCell(const std::vector<Tap>& taps) {
  std::vector<std::span<const Tap>> groups;
  for (auto first = taps.begin(); first != taps.end();) {
    const auto last = std::ranges::upper_bound(first, taps.end(), first->low, {}, &Tap::low);
    groups.emplace_back(std::exchange(first, last), last);
  }
  return groups;
}

float Blend(float low, float high, float weight) { return low + (high - low) * weight; }

int Ceil(float value) { return static_cast<int>(std::ceil(value)); }

}  // namespace

Mask RasteriseMask(const MaskPlane& plane, const Mapping& mapping, const Box& box) {
  Mask mask{.x = Ceil(box.x1), .y = Ceil(box.y1)};
  mask.width = std::max(0, Ceil(box.x2) - mask.x);
  mask.height = std::max(0, Ceil(box.y2) - mask.y);

  const auto& [window, original] = mapping;
  const auto columns = Taps(mask.x, mask.width, original.width, window.left, window.size.width,
                            1.0 * plane.size.width / plane.input.width, plane.size.width);
  const auto rows = Taps(mask.y, mask.height, original.height, window.top, window.size.height,
                         1.0 * plane.size.height / plane.input.height, plane.size.height);
  const std::vector<std::span<const Tap>> cells = GroupByCell(columns);
  mask.runs = {0};
  for (const Tap& row : rows) {
    const float* above = plane.values + int64_t{row.low} * plane.size.width;
    const float* below = plane.values + int64_t{row.high} * plane.size.width;
    // Between two cells the value is linear, so it crosses the threshold once at most. That makes
    // the cost follow the plane's width, and not the image's.
    for (const std::span<const Tap> taps : cells) {
      const float left = Blend(above[taps[0].low], below[taps[0].low], row.weight);
      const float right = Blend(above[taps[0].high], below[taps[0].high], row.weight);
      const auto inside = [&](const Tap& tap) {
        return Blend(left, right, tap.weight) > plane.threshold;
      };
      const bool starts_inside = inside(taps.front());
      const auto same = [&](const Tap& tap) { return inside(tap) == starts_inside; };
      const auto crossing =
          same(taps.back()) ? taps.end() : std::ranges::partition_point(taps, same);
      AppendRun(mask.runs, starts_inside, crossing - taps.begin());
      AppendRun(mask.runs, !starts_inside, taps.end() - crossing);
    }
  }
  return mask;
}

}  // namespace boxserve
