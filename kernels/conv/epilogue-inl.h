// The epilogue that every layer ends with.
#if defined(BOXSERVE_KERNELS_CONV_EPILOGUE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BOXSERVE_KERNELS_CONV_EPILOGUE_INL_H
#undef BOXSERVE_KERNELS_CONV_EPILOGUE_INL_H
#else
#define BOXSERVE_KERNELS_CONV_EPILOGUE_INL_H
#endif

#include <algorithm>

#include "kernels/conv/bytes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace boxserve::conv::HWY_NAMESPACE {

// Into the second-level cache, which leaves the first to the multiplication.
HWY_INLINE void PrefetchLine(const float* address) { __builtin_prefetch(address, 0, 2); }

// Beyond 40 either way, a sigmoid changes by nothing but subnormal numbers, which are slow.
HWY_INLINE Vector AboveSubnormals(Vector x) { return hn::Max(All(-40), x); }

// 1 + 2^t with t = -x log2(e), to a few parts in ten million.
HWY_INLINE Vector SigmoidDivisor(Vector x) {
  const Vector limited = hn::Min(All(40), x);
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
  const Vector whole_power = hn::BitCast(kTag, hn::ShiftLeft<23>(hn::BitCast(kInts, shifted)));
  return hn::MulAdd(p, whole_power, All(1));
}

// In this order of operands x86 passes NaN on, as LibTorch does.
HWY_INLINE Vector Relu(Vector x) { return hn::Max(hn::Zero(kTag), x); }

template <Activation kActivation>
HWY_INLINE Vector Activate(Vector x) {
  using enum Activation;
  switch (kActivation) {
    case kNone: return x;
    case kRelu: return Relu(x);
    case kSilu: return AboveSubnormals(x) / SigmoidDivisor(AboveSubnormals(x));
    case kRelu6: return hn::Min(All(6), Relu(x));
    case kLeakyRelu: return hn::Max(x * All(0.1), x);
    case kHardSwish: return x * hn::Min(All(1), Relu(hn::MulAdd(x, All(1.0 / 6), All(0.5))));
    case kSigmoid: return All(1) / SigmoidDivisor(AboveSubnormals(x));
  }
  return x;
}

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
      Vector v = Activate<kActivation>(access.Load(from + c));
      if constexpr (kResidual) {
        v = v + access.Load(residual + c);
        if (epilogue.final_relu) v = Relu(v);
      }
      access.Store(v, to + c);
      PrefetchLine(to + c + ahead);
    });
  }
}

// Down the rows, so that each channel's scales are loaded once.
template <Activation kActivation>
HWY_NOINLINE void FinishWithBytes(const Sums sums, const Epilogue epilogue, const FeatureMap out) {
  const FeatureMap& residual = epilogue.residual;
  ForVectors(sums.channels, [&](int within, auto access) HWY_ATTR {
    const int c = sums.first + within;
    const LaneScales out_scales = LaneScales::Of(out.quantisation, c, access);
    const LaneScales residual_scales = LaneScales::Of(residual.quantisation, c, access);
    for (int row = 0; row < sums.rows; ++row) {
      const int64_t pixel = sums.pixels[row];
      if (pixel < 0) continue;
      Vector v = Activate<kActivation>(access.Load(sums.data + row * sums.stride + within));
      if (residual.has_memory()) {
        v += residual.bytes != nullptr
                 ? residual_scales.ToFloats(access.Load(residual.Bytes(pixel) + c))
                 : access.Load(residual.Pixel(pixel) + c);
        if (epilogue.final_relu) v = Relu(v);
      }
      if (out.bytes != nullptr) {
        access.Store(out_scales.ToBytes(v), out.Bytes(pixel) + c);
      } else {
        access.Store(v, out.Pixel(pixel) + c);
      }
    }
  });
}

template <Activation kActivation>
HWY_INLINE void FinishWith(const Sums& sums, const Epilogue& epilogue, const FeatureMap& out) {
  if (out.bytes != nullptr || epilogue.residual.bytes != nullptr) {
    return FinishWithBytes<kActivation>(sums, epilogue, out);
  }
  if (epilogue.residual.data != nullptr) return FinishAs<kActivation, true>(sums, epilogue, out);
  FinishAs<kActivation, false>(sums, epilogue, out);
}

inline void Finish(const Sums& sums, const Epilogue& epilogue, const FeatureMap& out) {
  using enum Activation;
  switch (epilogue.activation) {
    case kNone: return FinishWith<kNone>(sums, epilogue, out);
    case kRelu: return FinishWith<kRelu>(sums, epilogue, out);
    case kSilu: return FinishWith<kSilu>(sums, epilogue, out);
    case kRelu6: return FinishWith<kRelu6>(sums, epilogue, out);
    case kLeakyRelu: return FinishWith<kLeakyRelu>(sums, epilogue, out);
    case kHardSwish: return FinishWith<kHardSwish>(sums, epilogue, out);
    case kSigmoid: return FinishWith<kSigmoid>(sums, epilogue, out);
  }
}

}  // namespace boxserve::conv::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
