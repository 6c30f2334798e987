#include "kernels/conv/layers.h"

#include "kernels/conv/simd.h"

namespace boxserve::conv {
namespace {

void ForPixels(const FeatureMap& map, kernels::Threads& threads,
               const std::function<void(int64_t, int64_t)>& body) {
  constexpr int64_t kFloatsPerTask = 16384;
  const int64_t pixels = map.extent.pixels();
  const int64_t tasks = CeilDiv(pixels, CeilDiv(kFloatsPerTask, map.channels));
  threads.ForEachTask(
      tasks, [&](int64_t task) { body(pixels * task / tasks, pixels * (task + 1) / tasks); });
}

}  // namespace

void MaxPool(const FeatureMap& in, const Window& window, const FeatureMap& out,
             kernels::Threads& threads) {
  ForPixels(out, threads, [&](int64_t begin, int64_t end) {
    CurrentSimd().max_pool(in, window, out, begin, end);
  });
}

void Upsample(const FeatureMap& in, const FeatureMap& out, kernels::Threads& threads) {
  ForPixels(out, threads,
            [&](int64_t begin, int64_t end) { CurrentSimd().upsample(in, out, begin, end); });
}

void Apply(const FeatureMap& in, const Epilogue& epilogue, const FeatureMap& out,
           kernels::Threads& threads) {
  ForPixels(out, threads, [&](int64_t begin, int64_t end) {
    CurrentSimd().apply(in, epilogue, out, begin, end);
  });
}

PixelMask AnyAbove(const FeatureMap& in, float limit, kernels::Threads& threads) {
  PixelMask mask(in.extent.pixels());
  ForPixels(in, threads, [&](int64_t begin, int64_t end) {
    CurrentSimd().any_above(in, limit, mask.data(), begin, end);
  });
  return mask;
}

}  // namespace boxserve::conv
