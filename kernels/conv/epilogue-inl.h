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

// Rows of sums, for channels [first_channel, first_channel + channels) of a rectangle of pixels.
struct Sums {
  const float* data;
  int64_t stride;
  int first_channel;
  int channels;
  int64_t first_pixel;
  int width;  // A single line may run on into the map's next rows.
  int height = 1;
  int64_t line_stride = 0;
};

// SiLU is most of the work, so it gets code of its own, and the other activations share theirs.
template <typename Out, bool kIsSilu, bool kHasResidual>
HWY_NOINLINE void FinishAs(const Sums& rows, const Epilogue& epilogue, const FeatureMap& out) {
  constexpr bool kToBytes = sizeof(Out) == 1;
  // Copies, since a store of bytes might change anything else as far as the compiler knows.
  const Sums sums = rows;
  const Activation activation = kIsSilu ? Activation::kSilu : epilogue.activation;
  const bool final_relu = epilogue.final_relu;
  const FeatureMap residual =
      kHasResidual ? epilogue.residual.Slice(sums.first_channel, 0) : FeatureMap{};
  const FeatureMap target = out.Slice(sums.first_channel, 0);
  Out* const base = static_cast<Out*>(kToBytes ? static_cast<void*>(target.bytes) : target.data);
  constexpr int kPixelsAhead = 48;  // Where the next task will be.
  const int64_t ahead = kPixelsAhead * target.stride;

  // The last four of a line may overlap those before. In a shorter line all four are the same.
  const int together = sums.width >= kTogether ? kTogether : 1;
  const int64_t apart = sums.width >= kTogether ? 1 : 0;
  const auto finish_four = [&](const float* from, int64_t first) HWY_ATTR
      __attribute__((always_inline)) {
        const auto pixel = [&](int i) { return first + i * apart; };
        Out* const to = base + first * target.stride;
        ForVectors(sums.channels, [&](int c, auto access) HWY_ATTR __attribute__((always_inline)) {
          Vector v[kTogether];
          BOXSERVE_FOUR(v[i] = access.Load(from + i * apart * sums.stride + c));
          Activate</*kRough=*/kToBytes>(activation, v);
          if constexpr (kHasResidual) {
            if (residual.bytes != nullptr) {
              const LaneScales scales = LaneScales::Of(residual.quantisation, c, access);
              BOXSERVE_FOUR(v[i] += scales.ToFloats(access.Load(residual.Bytes(pixel(i)) + c)));
            } else {
              BOXSERVE_FOUR(v[i] += access.Load(residual.Pixel(pixel(i)) + c));
              BOXSERVE_FOUR(PrefetchLine(residual.Pixel(pixel(i) + kPixelsAhead) + c));
            }
            if (final_relu) BOXSERVE_FOUR(v[i] = Relu(v[i]));
          }
          if constexpr (kToBytes) {
            const LaneScales scales = LaneScales::Of(target.quantisation, c, access);
            BOXSERVE_FOUR(access.Store(scales.ToBytes(v[i]), to + i * apart * target.stride + c));
          } else {
            BOXSERVE_FOUR(access.Store(v[i], to + i * apart * target.stride + c));
            BOXSERVE_FOUR(PrefetchToWrite(to + i * apart * target.stride + c + ahead));
          }
        });
      };
  for (int y = 0; y < sums.height; ++y) {
    for (int next = 0; next < sums.width; next += together) {
      const int x = std::min(next, sums.width - together);
      finish_four(sums.data + y * sums.line_stride + x * sums.stride,
                  sums.first_pixel + int64_t{y} * target.extent.width + x);
    }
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

// It is quickest with a width that is a multiple of four.
inline void Finish(const Sums& sums, const Epilogue& epilogue, const FeatureMap& out) {
  if (out.bytes != nullptr) return FinishInto<uint8_t>(sums, epilogue, out);
  FinishInto<float>(sums, epilogue, out);
}

// The same for a task's items [begin, end), which are pixels, with a row of `width` sums for each.
HWY_INLINE void FinishItems(const Task& task, int64_t begin, int64_t end, const float* sums,
                            int column, int width) {
  const int channels = std::min(width, task.out.channels - column);
  while (begin < end) {
    const int count = task.Neighbours(begin, end);
    Finish({sums, width, column, channels, task.Item(begin), count}, task.epilogue, task.out);
    begin += count;
    sums += count * width;
  }
}

}  // namespace boxserve::conv::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
