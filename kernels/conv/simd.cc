#include "kernels/conv/simd.h"

#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/conv/simd.cc"
#include <hwy/foreach_target.h>

#include "kernels/conv/direct-inl.h"
#include "kernels/conv/winograd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace boxserve::conv::HWY_NAMESPACE {
namespace {

void MaxPool(const FeatureMap& in, const Window& window, const FeatureMap& out, int64_t begin,
             int64_t end) {
  Position at = Position::Of(begin, out.extent);
  for (int64_t pixel = begin; pixel < end; ++pixel, at.Advance(out.extent)) {
    const int top = std::max(window.y.Input(at.y, 0), 0);
    const int left = std::max(window.x.Input(at.x, 0), 0);
    const int rows = std::min(window.y.Input(at.y, window.y.size), in.extent.height) - top;
    const int columns = std::min(window.x.Input(at.x, window.x.size), in.extent.width) - left;
    const float* corner = in.Pixel(in.extent.Index(at.image, top, left));
    ForVectors(in.channels, [&](int c, auto access) HWY_ATTR {
      Vector best = All(-std::numeric_limits<double>::infinity());
      for (int y = 0; y < rows; ++y) {
        const float* row = corner + y * in.stride * in.extent.width + c;
        Vector row_best = access.Load(row);
        for (int x = 1; x < columns; ++x) {
          row_best = hn::Max(row_best, access.Load(row + x * in.stride));
        }
        best = hn::Max(best, row_best);
      }
      access.Store(best, out.Pixel(pixel) + c);
    });
  }
}

void Upsample(const FeatureMap& in, const FeatureMap& out, int64_t begin, int64_t end) {
  const int factor = out.extent.width / in.extent.width;
  Position at = Position::Of(begin, out.extent);
  for (int64_t pixel = begin; pixel < end; ++pixel, at.Advance(out.extent)) {
    CopyFloats(in.Pixel(in.extent.Index(at.image, at.y / factor, at.x / factor)), in.channels,
               out.Pixel(pixel));
  }
}

void Apply(const FeatureMap& in, const Epilogue& epilogue, const FeatureMap& out, int64_t begin,
           int64_t end) {
  for (int64_t pixel = begin; pixel < end; ++pixel) {
    Finish({in.Pixel(pixel), 0, &pixel, 1, 0, in.channels}, epilogue, out);
  }
}

void AnyAbove(const FeatureMap& in, float limit, uint8_t* flags, int64_t begin, int64_t end) {
  const Vector limits = All(limit);
  for (int64_t pixel = begin; pixel < end; ++pixel) {
    const float* values = in.Pixel(pixel);
    auto above = hn::MaskFalse(kTag);
    for (int c = 0; c < in.channels; c += kLanes) {
      above = hn::Or(above, hn::LoadNOr(limits, kTag, values + c, in.channels - c) > limits);
    }
    flags[pixel] = hn::AllFalse(kTag, above) ? 0 : 1;
  }
}

const Simd* Functions() {
  static constexpr Simd kFunctions = {kLanes,  PanelWidth, Direct, Winograd, Depthwise,
                                      MaxPool, Upsample,   Apply,  AnyAbove};
  return &kFunctions;
}

}  // namespace
}  // namespace boxserve::conv::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace boxserve::conv {

HWY_EXPORT(Functions);

const Simd& CurrentSimd() { return *HWY_DYNAMIC_DISPATCH(Functions)(); }

float* Scratch(int64_t floats) {
  thread_local Buffer scratch;
  return scratch.Reserve(floats);
}

}  // namespace boxserve::conv
#endif
