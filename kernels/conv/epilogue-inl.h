// Vectors across channels, and the epilogue that every layer ends with.
#if defined(BOXSERVE_KERNELS_CONV_EPILOGUE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BOXSERVE_KERNELS_CONV_EPILOGUE_INL_H
#undef BOXSERVE_KERNELS_CONV_EPILOGUE_INL_H
#else
#define BOXSERVE_KERNELS_CONV_EPILOGUE_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>

#include "kernels/conv/simd.h"

HWY_BEFORE_NAMESPACE();
namespace boxserve::conv::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

inline constexpr hn::ScalableTag<float> kTag;
inline constexpr int kLanes = hn::MaxLanes(kTag);
using Vector = hn::Vec<hn::ScalableTag<float>>;

HWY_INLINE Vector All(double value) { return hn::Set(kTag, static_cast<float>(value)); }

struct WholeVector {
  HWY_INLINE Vector Load(const float* from) const { return hn::LoadU(kTag, from); }
  HWY_INLINE void Store(Vector v, float* to) const { hn::StoreU(v, kTag, to); }
};

struct PartVector {
  size_t count;
  HWY_INLINE Vector Load(const float* from) const { return hn::LoadN(kTag, from, count); }
  HWY_INLINE void Store(Vector v, float* to) const { hn::StoreN(v, kTag, to, count); }
};

// Calls `body(first channel, access)`, where `access` loads and stores nothing past the last
// channel.
template <typename Body>
HWY_INLINE void ForVectors(int channels, const Body& body) {
  int c = 0;
  for (; c + kLanes <= channels; c += kLanes) body(c, WholeVector{});
  if (c < channels) body(c, PartVector{static_cast<size_t>(channels - c)});
}

HWY_INLINE void CopyFloats(const float* from, int count, float* to) {
  ForVectors(count,
             [&](int c, auto access) HWY_ATTR { access.Store(access.Load(from + c), to + c); });
}

// Into the second-level cache, which leaves the first to the multiplication.
HWY_INLINE void PrefetchLine(const float* address) { __builtin_prefetch(address, 0, 2); }

// x / (1 + 2^t) with t = -x log2(e), to a few parts in ten million.
HWY_INLINE Vector Silu(Vector input) {
  const hn::RebindToSigned<decltype(kTag)> ints;
  // Beyond these limits nothing changes but for subnormal numbers, which are slow.
  const Vector x = hn::Max(All(-40), input);
  const Vector limited = hn::Min(x, All(40));
  const Vector minus_log2_e = All(-1.4426950408889634);
  // Adding this rounds t to a whole number, and leaves 2^t's exponent field in the lowest bits.
  constexpr double kRounder = 1.5 * (1 << 23) + 127;
  const Vector shifted = hn::MulAdd(limited, minus_log2_e, All(kRounder));
  const Vector f = hn::MulSub(limited, minus_log2_e, shifted - All(kRounder));
  Vector p = hn::MulAdd(f, All(1.32764719e-3), All(9.67554133e-3));
  p = hn::MulAdd(p, f, All(5.55071327e-2));
  p = hn::MulAdd(p, f, All(2.40221197e-1));
  p = hn::MulAdd(p, f, All(6.93146967e-1));
  p = hn::MulAdd(p, f, All(1));
  const Vector whole_power = hn::BitCast(kTag, hn::ShiftLeft<23>(hn::BitCast(ints, shifted)));
  return x / hn::MulAdd(p, whole_power, All(1));
}

// In this order of operands x86 passes NaN on, as LibTorch does.
HWY_INLINE Vector Relu(Vector x) { return hn::Max(hn::Zero(kTag), x); }

// Rows of sums, for channels [first, first + channels) of the listed pixels. Negative pixels are
// skipped.
struct Sums {
  const float* data;
  int64_t stride;
  const int64_t* pixels;
  int rows;
  int first;
  int channels;
};

template <Activation kActivation, bool kResidual>
HWY_NOINLINE void FinishAs(const Sums sums, const Epilogue epilogue, const FeatureMap out) {
  const int64_t ahead = 48 * out.stride;  // Where the next task will write.
  for (int row = 0; row < sums.rows; ++row) {
    const int64_t pixel = sums.pixels[row];
    if (pixel < 0) continue;
    const float* from = sums.data + row * sums.stride;
    const float* residual = kResidual ? epilogue.residual.Pixel(pixel) + sums.first : nullptr;
    float* to = out.Pixel(pixel) + sums.first;
    ForVectors(sums.channels, [&](int c, auto access) HWY_ATTR {
      Vector v = access.Load(from + c);
      if constexpr (kActivation == Activation::kRelu) v = Relu(v);
      if constexpr (kActivation == Activation::kSilu) v = Silu(v);
      if constexpr (kResidual) {
        v = v + access.Load(residual + c);
        if (epilogue.final_relu) v = Relu(v);
      }
      access.Store(v, to + c);
      PrefetchLine(to + c + ahead);
    });
  }
}

template <Activation kActivation>
HWY_INLINE void FinishWith(const Sums& sums, const Epilogue& epilogue, const FeatureMap& out) {
  if (epilogue.residual.data != nullptr) return FinishAs<kActivation, true>(sums, epilogue, out);
  FinishAs<kActivation, false>(sums, epilogue, out);
}

inline void Finish(const Sums& sums, const Epilogue& epilogue, const FeatureMap& out) {
  using enum Activation;
  switch (epilogue.activation) {
    case kNone: return FinishWith<kNone>(sums, epilogue, out);
    case kRelu: return FinishWith<kRelu>(sums, epilogue, out);
    case kSilu: return FinishWith<kSilu>(sums, epilogue, out);
  }
}

}  // namespace boxserve::conv::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
