#include "kernels/conv/attention.h"

#include <algorithm>

#include "kernels/conv/simd.h"

namespace boxserve::conv {

void Attend(const AttentionShape& shape, std::span<const AttentionHead> heads,
            kernels::Threads& threads) {
  if (heads.empty()) return;
  // Each task packs its head's keys and values, so a head is shared only among idle threads.
  const int64_t parts =
      std::min<int64_t>(CeilDiv(threads.thread_count(), std::ssize(heads)), shape.queries);
  const Simd& simd = CurrentSimd();
  threads.ForEachTask(std::ssize(heads) * parts, [&](int64_t task) {
    const auto query = [&](int64_t part) { return static_cast<int>(shape.queries * part / parts); };
    simd.attend(shape, heads[task / parts], query(task % parts), query(task % parts + 1));
  });
}

void AttendPixels(const FeatureMap& in, const PixelAttention& attention, const FeatureMap& out,
                  kernels::Threads& threads) {
  const int pixels = in.extent.height * in.extent.width;
  const int depth = attention.depth;
  std::vector<AttentionHead> heads;
  for (int64_t first = 0; first < in.extent.pixels(); first += pixels) {
    for (int head = 0; head < attention.Heads(in.channels); ++head) {
      const auto tokens = [&](int channel) {
        return Tokens{in.Pixel(first) + head * attention.channels_of_head() + channel, in.stride,
                      1};
      };
      heads.push_back({tokens(0), tokens(depth), tokens(2 * depth),
                       out.Pixel(first) + head * attention.width, out.stride});
    }
  }
  Attend({pixels, pixels, depth, attention.width, attention.scale}, heads, threads);
}

}  // namespace boxserve::conv
