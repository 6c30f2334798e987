#include "kernels/conv/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/conv/simd.cc"
#include <hwy/foreach_target.h>

#include "kernels/conv/attention-inl.h"
#include "kernels/conv/direct-inl.h"
#include "kernels/conv/int8-inl.h"
#include "kernels/conv/winograd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace boxserve::conv::HWY_NAMESPACE {
namespace {

// Writes `values(pixel, spare)` through the epilogue for each pixel. That gives floats, which it
// may have put in `spare`.
template <typename Values>
HWY_INLINE void FinishEach(int64_t begin, int64_t end, const Epilogue& epilogue,
                           const FeatureMap& out, const Values& values) {
  float* const rows = Scratch(int64_t{kTogether} * out.channels);
  for (int64_t first = begin; first < end; first += kTogether) {
    const int count = static_cast<int>(std::min<int64_t>(kTogether, end - first));
    for (int i = 0; i < count; ++i) {
      float* const row = rows + i * out.channels;
      const float* found = values(first + i, row);
      if (found != row) CopyChannels(found, out.channels, row);
    }
    Finish({rows, out.channels, 0, out.channels, first, count}, epilogue, out);
  }
}

template <typename T, typename Access>
HWY_INLINE auto LargestIn(const T* corner, int rows, int columns, const FeatureMap& in,
                          Access access) {
  auto best = access.Load(corner);
  for (int y = 0; y < rows; ++y) {
    const T* row = corner + y * in.stride * in.extent.width;
    auto row_best = access.Load(row);
    for (int x = 1; x < columns; ++x)
      row_best = hn::Max(row_best, access.Load(row + x * in.stride));
    best = hn::Max(best, row_best);
  }
  return best;
}

void MaxPool(const FeatureMap& in, const Window& window, const FeatureMap& out, int64_t begin,
             int64_t end) {
  Position at = Position::Of(begin, out.extent);
  FinishEach(begin, end, {}, out, [&](int64_t /*pixel*/, float* to) HWY_ATTR {
    const int top = std::max(window.y.Input(at.y, 0), 0);
    const int left = std::max(window.x.Input(at.x, 0), 0);
    const int rows = std::min(window.y.Input(at.y, window.y.size), in.extent.height) - top;
    const int columns = std::min(window.x.Input(at.x, window.x.size), in.extent.width) - left;
    const int64_t corner = in.extent.Index(at.image, top, left);
    at.Advance(out.extent);
    ForVectors(in.channels, [&](int c, auto access) HWY_ATTR {
      if (in.bytes == nullptr) {
        return access.Store(LargestIn(in.Pixel(corner) + c, rows, columns, in, access), to + c);
      }
      const ByteVector largest = LargestIn(in.Bytes(corner) + c, rows, columns, in, access);
      access.Store(LaneScales::Of(in.quantisation, c, access).ToFloats(largest), to + c);
    });
    return to;
  });
}

// Whether the bits of one map mean the same in the other.
bool HoldAlike(const FeatureMap& a, const FeatureMap& b) {
  if (a.bytes == nullptr || b.bytes == nullptr) return a.bytes == b.bytes;
  const auto same = [&](const float* x, const float* y) {
    return std::equal(x, x + a.channels, y);
  };
  return same(a.quantisation.scale, b.quantisation.scale) &&
         same(a.quantisation.zero, b.quantisation.zero);
}

void Upsample(const FeatureMap& in, const FeatureMap& out, int64_t begin, int64_t end) {
  const Extent factors = {out.extent.batch / in.extent.batch, out.extent.height / in.extent.height,
                          out.extent.width / in.extent.width};
  Position at = Position::Of(begin, out.extent);
  const auto next_source = [&] {
    const Position here = at;
    at.Advance(out.extent);
    return in.extent.Index(here.image / factors.batch, here.y / factors.height,
                           here.x / factors.width);
  };
  if (!HoldAlike(in, out)) {
    return FinishEach(begin, end, {}, out, [&](int64_t /*pixel*/, float* spare) HWY_ATTR {
      return FloatsOf(in, next_source(), spare);
    });
  }
  for (int64_t pixel = begin; pixel < end; ++pixel) {
    if (in.bytes != nullptr) {
      std::memcpy(out.Bytes(pixel), in.Bytes(next_source()), in.channels);
    } else {
      CopyChannels(in.Pixel(next_source()), in.channels, out.Pixel(pixel));
    }
  }
}

void Apply(const FeatureMap& in, const Epilogue& epilogue, const FeatureMap& out, int64_t begin,
           int64_t end) {
  FinishEach(begin, end, epilogue, out,
             [&](int64_t pixel, float* spare) HWY_ATTR { return FloatsOf(in, pixel, spare); });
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
  static constexpr Simd kFunctions = {
      kLanes,         PanelWidth,       Direct,           Winograd,      Depthwise, HasVnni,
      Int8PanelWidth, Int8<DotOfBytes>, Int8<DotOfWords>, AttendQueries, MaxPool,   Upsample,
      Apply,          AnyAbove};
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
