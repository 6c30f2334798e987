// Activations, four vectors at a time. One vector's steps wait for each other for so long that the
// processor would run out of room to look ahead to the next.
#if defined(BOXSERVE_KERNELS_CONV_ACTIVATIONS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BOXSERVE_KERNELS_CONV_ACTIVATIONS_INL_H
#undef BOXSERVE_KERNELS_CONV_ACTIVATIONS_INL_H
#else
#define BOXSERVE_KERNELS_CONV_ACTIVATIONS_INL_H
#endif

#include <array>

#include "kernels/conv/bytes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace boxserve::conv::HWY_NAMESPACE {

inline constexpr int kTogether = 4;

// Calls `step(i)` for each of the four, as straight code.
template <typename Step>
HWY_INLINE void ForFour(const Step& step) {
  step(0);
  step(1);
  step(2);
  step(3);
}

#define BOXSERVE_FOUR(statement) \
  ForFour([&](int i) HWY_ATTR __attribute__((always_inline)) { statement; })

// Adding this rounds t to a whole number, and leaves 2^t's exponent field in the lowest bits.
inline constexpr double kRounder = 1.5 * (1 << 23) + 127;

HWY_INLINE Vector PowerOfTwo(Vector rounded) {
  return hn::BitCast(kTag, hn::ShiftLeft<23>(hn::BitCast(kInts, rounded)));
}

// 2^f, for f from -1/2 to 1/2, less its constant term, from the highest power down.
inline constexpr std::array kPowersOfFraction = {1.32764719e-3, 9.67554133e-3, 5.55071327e-2,
                                                 2.40221197e-1, 6.93146967e-1};

// Replaces each x by x, or by 1, over 1 + e^-x. It is good to a few parts in ten million, or, if
// `kRough`, in ten thousand, which is finer than a byte can show.
template <bool kTimesX, bool kRough>
HWY_INLINE void Logistic(Vector (&x)[kTogether]) {
  const Vector minus_log2_e = All(-1.4426950408889634);
  const Vector rounder = All(kRounder);
  Vector limited[kTogether], shifted[kTogether], f[kTogether], p[kTogether];
  // Beyond these limits nothing changes but for subnormal numbers, which are slow.
  BOXSERVE_FOUR(x[i] = hn::Max(All(-40), x[i]));
  BOXSERVE_FOUR(limited[i] = hn::Min(All(40), x[i]));
  BOXSERVE_FOUR(shifted[i] = hn::MulAdd(limited[i], minus_log2_e, rounder));
  BOXSERVE_FOUR(f[i] = shifted[i] - rounder);
  BOXSERVE_FOUR(f[i] = hn::MulSub(limited[i], minus_log2_e, f[i]));
  if constexpr (kRough) {
    BOXSERVE_FOUR(p[i] = hn::MulAdd(f[i], All(5.5008930e-2), All(2.4221096e-1)));
    BOXSERVE_FOUR(p[i] = hn::MulAdd(p[i], f[i], All(6.9328293e-1)));
  } else {
    BOXSERVE_FOUR(p[i] = All(kPowersOfFraction[0]));
    HWY_UNROLL(4)
    for (size_t k = 1; k < kPowersOfFraction.size(); ++k) {
      BOXSERVE_FOUR(p[i] = hn::MulAdd(p[i], f[i], All(kPowersOfFraction[k])));
    }
  }
  BOXSERVE_FOUR(p[i] = hn::MulAdd(p[i], f[i], All(1)));
  BOXSERVE_FOUR(shifted[i] = PowerOfTwo(shifted[i]));
  BOXSERVE_FOUR(p[i] = hn::MulAdd(p[i], shifted[i], All(1)));
  if constexpr (kRough) {
    BOXSERVE_FOUR(p[i] = hn::ApproximateReciprocal(p[i]));
    BOXSERVE_FOUR(x[i] = kTimesX ? x[i] * p[i] : p[i]);
  } else {
    BOXSERVE_FOUR(x[i] = (kTimesX ? x[i] : All(1)) / p[i]);
  }
}

// In this order of operands x86 passes NaN on, as LibTorch does.
HWY_INLINE Vector Relu(Vector x) { return hn::Max(hn::Zero(kTag), x); }

HWY_INLINE Vector HardSwish(Vector x) {
  return x * hn::Min(All(1), Relu(hn::MulAdd(x, All(1.0 / 6), All(0.5))));
}

template <bool kRough>
HWY_INLINE void Activate(Activation activation, Vector (&x)[kTogether]) {
  using enum Activation;
  switch (activation) {
    case kNone: return;
    case kRelu: return BOXSERVE_FOUR(x[i] = Relu(x[i]));
    case kSilu: return Logistic</*kTimesX=*/true, kRough>(x);
    case kRelu6: return BOXSERVE_FOUR(x[i] = hn::Min(All(6), Relu(x[i])));
    case kLeakyRelu: return BOXSERVE_FOUR(x[i] = hn::Max(x[i] * All(0.1), x[i]));
    case kHardSwish: return BOXSERVE_FOUR(x[i] = HardSwish(x[i]));
    case kSigmoid: return Logistic</*kTimesX=*/false, kRough>(x);
  }
}

}  // namespace boxserve::conv::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
