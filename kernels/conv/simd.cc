#include "kernels/conv/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/conv/simd.cc"
#include <hwy/foreach_target.h>

#include "kernels/conv/direct-inl.h"
#include "kernels/conv/int8-inl.h"
#include "kernels/conv/winograd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace boxserve::conv::HWY_NAMESPACE {
namespace {

// Writes one pixel to a map of either type.
void Put(const float* values, int64_t pixel, const Epilogue& epilogue, const FeatureMap& out) {
  Finish({values, 0, &pixel, 1, 0, out.channels}, epilogue, out);
}

template <typename T, typename Access>
HWY_INLINE auto LargestIn(const T* corner, int rows, int columns, const FeatureMap& in,
                          Access access) {
  auto best = access.Load(corner);
  for (int y = 0; y < rows; ++y) {
    const T* row = corner + y * in.stride * in.extent.width;
    auto row_best = access.Load(row);
    for (int x = 1; x < columns; ++x) row_best = hn::Max(row_best, access.Load(row + x * in.stride));
    best = hn::Max(best, row_best);
  }
  return best;
}

void MaxPool(const FeatureMap& in, const Window& window, const FeatureMap& out, int64_t begin,
             int64_t end) {
  float* const spare = Scratch(in.channels);
  Position at = Position::Of(begin, out.extent);
  for (int64_t pixel = begin; pixel < end; ++pixel, at.Advance(out.extent)) {
    const int top = std::max(window.y.Input(at.y, 0), 0);
    const int left = std::max(window.x.Input(at.x, 0), 0);
    const int rows = std::min(window.y.Input(at.y, window.y.size), in.extent.height) - top;
    const int columns = std::min(window.x.Input(at.x, window.x.size), in.extent.width) - left;
    const int64_t corner = in.extent.Index(at.image, top, left);
    float* const to = out.bytes == nullptr ? out.Pixel(pixel) : spare;
    ForVectors(in.channels, [&](int c, auto access) HWY_ATTR {
      const Vector best = in.bytes == nullptr
                              ? LargestIn(in.Pixel(corner) + c, rows, columns, in, access)
                              : LaneScales::Of(in.quantisation, c, access)
                                    .ToFloats(LargestIn(in.Bytes(corner) + c, rows, columns, in, access));
      access.Store(best, to + c);
    });
    if (out.bytes != nullptr) Put(spare, pixel, {}, out);
  }
}

void Upsample(const FeatureMap& in, const FeatureMap& out, int64_t begin, int64_t end) {
  float* const spare = Scratch(in.channels);
  const Extent factors = {out.extent.batch / in.extent.batch, out.extent.height / in.extent.height,
                          out.extent.width / in.extent.width};
  Position at = Position::Of(begin, out.extent);
  for (int64_t pixel = begin; pixel < end; ++pixel, at.Advance(out.extent)) {
    const int64_t source =
        in.extent.Index(at.image / factors.batch, at.y / factors.height, at.x / factors.width);
    const float* values = FloatsOf(in, source, spare);
    if (out.bytes == nullptr) {
      CopyChannels(values, in.channels, out.Pixel(pixel));
    } else if (pixel > begin && at.x % factors.width != 0) {
      CopyChannels(out.Bytes(pixel - 1), in.channels, out.Bytes(pixel));
    } else {
      Put(values, pixel, {}, out);
    }
  }
}

void Apply(const FeatureMap& in, const Epilogue& epilogue, const FeatureMap& out, int64_t begin,
           int64_t end) {
  float* const spare = Scratch(in.channels);
  for (int64_t pixel = begin; pixel < end; ++pixel) Put(FloatsOf(in, pixel, spare), pixel, epilogue, out);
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
  static constexpr Simd kFunctions = {kLanes,  PanelWidth, Direct, Winograd, Depthwise, HasVnni, Int8PanelWidth, Int8<DotOfBytes>, Int8<DotOfWords>,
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
