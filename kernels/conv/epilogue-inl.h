// The epilogue that every layer ends with.
#if defined(BOXSERVE_KERNELS_CONV_EPILOGUE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BOXSERVE_KERNELS_CONV_EPILOGUE_INL_H
#undef BOXSERVE_KERNELS_CONV_EPILOGUE_INL_H
#else
#define BOXSERVE_KERNELS_CONV_EPILOGUE_INL_H
#endif

#include <algorithm>

#include "kernels/conv/activations-inl.h"

HWY_BEFORE_NAMESPACE();
namespace boxserve::conv::HWY_NAMESPACE {

// Into the second-level cache, which leaves the first to the multiplication.
HWY_INLINE void PrefetchLine(const float* address) { __builtin_prefetch(address, 0, 2); }

// Also takes the line from the other cores, which a store would otherwise wait for. In assembly,
// since compilers count on it only from Broadwell on; older processors ignore it.
HWY_INLINE void PrefetchToWrite(const void* address) {
  asm volatile("prefetchw (%0)" ::"r"(address));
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

// SiLU is most of the work, so it gets code of its own, and the other activations share theirs.
template <typename Out, bool kIsSilu, bool kHasResidual>
HWY_NOINLINE void FinishAs(const Sums& rows, const Epilogue& epilogue, const FeatureMap& out) {
  constexpr bool kToBytes = sizeof(Out) == 1;
  // Copies, since a store of bytes might change anything else as far as the compiler knows.
  const Sums sums = rows;
  const Activation activation = kIsSilu ? Activation::kSilu : epilogue.activation;
  const bool final_relu = epilogue.final_relu;
  const FeatureMap residual = kHasResidual ? epilogue.residual.Slice(sums.first, 0) : FeatureMap{};
  const FeatureMap target = out.Slice(sums.first, 0);
  Out* const base = static_cast<Out*>(kToBytes ? static_cast<void*>(target.bytes) : target.data);
  constexpr int kPixelsAhead = 48;  // Where the next task will be.
  const int64_t ahead = kPixelsAhead * target.stride;

  for (int row = 0;;) {
    while (row < sums.rows && sums.pixels[row] < 0) ++row;
    if (row >= sums.rows) return;
    // Where fewer than four are left, the first is done again.
    const float* from[kTogether];
    int64_t pixel[kTogether];
    ForFour([&](int i) __attribute__((always_inline)) {
      const int taken = row + i < sums.rows && sums.pixels[row + i] >= 0 ? row + i : row;
      from[i] = sums.data + taken * sums.stride;
      pixel[i] = sums.pixels[taken];
    });
    row += kTogether;
    ForVectors(sums.channels, [&](int c, auto access) HWY_ATTR __attribute__((always_inline)) {
      Vector v[kTogether];
      BOXSERVE_FOUR(v[i] = access.Load(from[i] + c));
      Activate</*kRough=*/kToBytes>(activation, v);
      if constexpr (kHasResidual) {
        if (residual.bytes != nullptr) {
          const LaneScales scales = LaneScales::Of(residual.quantisation, c, access);
          BOXSERVE_FOUR(v[i] += scales.ToFloats(access.Load(residual.Bytes(pixel[i]) + c)));
        } else {
          BOXSERVE_FOUR(v[i] += access.Load(residual.Pixel(pixel[i]) + c));
          BOXSERVE_FOUR(PrefetchLine(residual.Pixel(pixel[i] + kPixelsAhead) + c));
        }
        if (final_relu) BOXSERVE_FOUR(v[i] = Relu(v[i]));
      }
      if constexpr (kToBytes) {
        const LaneScales scales = LaneScales::Of(target.quantisation, c, access);
        BOXSERVE_FOUR(access.Store(scales.ToBytes(v[i]), base + pixel[i] * target.stride + c));
      } else {
        BOXSERVE_FOUR(access.Store(v[i], base + pixel[i] * target.stride + c));
        BOXSERVE_FOUR(PrefetchToWrite(base + pixel[i] * target.stride + c + ahead));
      }
    });
  }
}

template <typename Out>
HWY_INLINE void FinishInto(const Sums& sums, const Epilogue& epilogue, const FeatureMap& out) {
  const bool is_silu = epilogue.activation == Activation::kSilu;
  if (epilogue.residual.has_memory()) {
    (is_silu ? FinishAs<Out, true, true> : FinishAs<Out, false, true>)(sums, epilogue, out);
  } else {
    (is_silu ? FinishAs<Out, true, false> : FinishAs<Out, false, false>)(sums, epilogue, out);
  }
}

// It is quickest with a multiple of four rows.
inline void Finish(const Sums& sums, const Epilogue& epilogue, const FeatureMap& out) {
  if (out.bytes != nullptr) return FinishInto<uint8_t>(sums, epilogue, out);
  FinishInto<float>(sums, epilogue, out);
}

}  // namespace boxserve::conv::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
