#include <algorithm>
#include <type_traits>
#include <vector>

#include "kernels/cpu/backend.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/letterbox.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace boxserve::kernels::cpu::HWY_NAMESPACE {
namespace {

// The horizontal taps of each column of the window, padded to whole vectors.
struct Columns {
  std::vector<int32_t> offsets, left_weights, right_weights;

  explicit Columns(const LetterboxArgs& args) {
    for (int x = 0; x < DivideUp(args.window_width, kLanes) * kLanes; ++x) {
      const ResizeTaps taps =
          ColumnTaps(std::min(x, args.window_width - 1), args.source_width, args.window_width);
      offsets.push_back(taps.first * 3);
      left_weights.push_back(taps.first_weight);
      right_weights.push_back(taps.second_weight);
    }
  }

  int size() const { return static_cast<int>(offsets.size()); }
};

template <int kByte>
HWY_INLINE Ints ByteOf(Ints words) {
  return hn::And(hn::ShiftRight<8 * kByte>(words), hn::Set(kI32, 0xFF));
}

// Source rows after the horizontal pass, as three planes each. Neighbouring output rows share
// source rows, so the last even and the last odd one are kept.
class BlendedRows {
 public:
  BlendedRows(const LetterboxArgs& args, const Columns& columns)
      : args_(args), columns_(columns), planes_(size_t{6} * columns.size()) {}

  const int32_t* Get(int y) {
    int32_t* planes = planes_.data() + (y % 2) * 3 * columns_.size();
    if (held_[y % 2] != y) Blend(args_.rgb + int64_t{y} * args_.source_width * 3, planes);
    held_[y % 2] = y;
    return planes;
  }

 private:
  void Blend(const uint8_t* row, int32_t* planes) const {
    uint8_t two_pixels[6] = {row[0], row[1], row[2]};
    if (args_.source_width == 1) row = two_pixels;
    const int size = columns_.size();
    int x = 0;
    if (args_.source_width == args_.window_width) {
      const hn::Rebind<uint8_t, hn::ScalableTag<int32_t>> bytes;
      const Ints unit = hn::Set(kI32, kResizeUnit);
      const Ints zero = hn::Zero(kI32);
      for (; x + kLanes <= args_.source_width; x += kLanes) {
        hn::Vec<decltype(bytes)> channels[3];
        hn::LoadInterleaved3(bytes, row + x * 3, channels[0], channels[1], channels[2]);
        for (int c = 0; c < 3; ++c) {
          hn::StoreU(BlendColumns(hn::PromoteTo(kI32, channels[c]), zero, unit, zero), kI32,
                     planes + c * size + x);
        }
      }
    }
    for (; x < size; x += kLanes) {
      // Two overlapping words cover the six bytes of two pixels, and nothing beyond them.
      HWY_ALIGN int32_t lefts[kLanes];
      HWY_ALIGN int32_t rights[kLanes];
      for (int lane = 0; lane < kLanes; ++lane) {
        const uint8_t* pair = row + columns_.offsets[x + lane];
        memcpy(&lefts[lane], pair, 4);
        memcpy(&rights[lane], pair + 2, 4);
      }
      const Ints left = hn::Load(kI32, lefts);
      const Ints right = hn::Load(kI32, rights);
      const Ints a = hn::LoadU(kI32, &columns_.left_weights[x]);
      const Ints b = hn::LoadU(kI32, &columns_.right_weights[x]);
      hn::StoreU(BlendColumns(ByteOf<0>(left), ByteOf<1>(right), a, b), kI32, planes + x);
      hn::StoreU(BlendColumns(ByteOf<1>(left), ByteOf<2>(right), a, b), kI32, planes + size + x);
      hn::StoreU(BlendColumns(ByteOf<2>(left), ByteOf<3>(right), a, b), kI32,
                 planes + 2 * size + x);
    }
  }

  const LetterboxArgs& args_;
  const Columns& columns_;
  std::vector<int32_t> planes_;
  int held_[2] = {-1, -1};
};

template <typename T>
HWY_INLINE void NarrowAll(const float* from, int count, T* to) {
  for (int i = 0; i < count; ++i) Narrow(from[i], to[i]);
}

// Writes the first `count` pixels of three vectors, from the output's pixel `pixel` on.
template <typename T>
HWY_INLINE void StorePixels(const LetterboxArgs& args, const Floats (&channels)[3], int count,
                            int64_t pixel) {
  T* output = static_cast<T*>(args.output);
  const int64_t plane = int64_t{args.width} * args.height;
  const bool direct = std::is_same_v<T, float> && count == kLanes;
  float staged[3 * kLanes];
  if (args.channels_last) {
    T* to = output + pixel * 3;
    hn::StoreInterleaved3(channels[0], channels[1], channels[2], kF32,
                          direct ? reinterpret_cast<float*>(to) : staged);
    if (!direct) NarrowAll(staged, count * 3, to);
    return;
  }
  for (int c = 0; c < 3; ++c) {
    T* to = output + c * plane + pixel;
    hn::StoreU(channels[c], kF32, direct ? reinterpret_cast<float*>(to) : staged);
    if (!direct) NarrowAll(staged, count, to);
  }
}

template <typename T>
void Pad(const LetterboxArgs& args, int64_t pixel, int64_t count) {
  T value;
  Narrow(scalar::Normalize(float{kLetterboxPadding}), value);
  T* output = static_cast<T*>(args.output);
  if (args.channels_last) {
    std::fill_n(output + pixel * 3, count * 3, value);
    return;
  }
  for (int64_t c = 0; c < 3; ++c) {
    std::fill_n(output + c * args.width * args.height + pixel, count, value);
  }
}

// Where nothing is resized or reordered, a row is its bytes as floats.
void ConvertRow(const uint8_t* from, int count, float* to) {
  const hn::Rebind<uint8_t, hn::ScalableTag<int32_t>> bytes;
  int i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    const Ints values = hn::PromoteTo(kI32, hn::LoadU(bytes, from + i));
    hn::StoreU(Normalize(hn::ConvertTo(kF32, values)), kF32, to + i);
  }
  for (; i < count; ++i) to[i] = scalar::Normalize(static_cast<float>(from[i]));
}

template <typename T>
void FillRows(const LetterboxArgs& args, const Columns& columns, int64_t begin, int64_t end) {
  BlendedRows rows(args, columns);
  const bool only_converts = std::is_same_v<T, float> && args.channels_last &&
                             !args.swap_red_blue && args.source_width == args.window_width &&
                             args.source_height == args.window_height;
  const int right = args.left + args.window_width;
  for (int64_t y = begin; y < end; ++y) {
    const int64_t first_pixel = y * args.width;
    if (y < args.top || y >= args.top + args.window_height) {
      Pad<T>(args, first_pixel, args.width);
      continue;
    }
    Pad<T>(args, first_pixel, args.left);
    Pad<T>(args, first_pixel + right, args.width - right);
    if (only_converts) {
      ConvertRow(args.rgb + (y - args.top) * args.source_width * 3, args.source_width * 3,
                 static_cast<float*>(args.output) + (first_pixel + args.left) * 3);
      continue;
    }
    const ResizeTaps taps =
        RowTaps(static_cast<int>(y - args.top), args.source_height, args.window_height);
    const int32_t* upper = rows.Get(taps.first);
    const int32_t* lower = rows.Get(taps.second);
    const Ints upper_weight = hn::Set(kI32, taps.first_weight);
    const Ints lower_weight = hn::Set(kI32, taps.second_weight);
    for (int x = 0; x < args.window_width; x += kLanes) {
      Floats channels[3];
      for (int c = 0; c < 3; ++c) {
        const int at = (args.swap_red_blue ? 2 - c : c) * columns.size() + x;
        const Ints bytes = BlendRows(hn::LoadU(kI32, upper + at), hn::LoadU(kI32, lower + at),
                                     upper_weight, lower_weight);
        channels[c] = Normalize(hn::ConvertTo(kF32, bytes));
      }
      StorePixels<T>(args, channels, std::min(kLanes, args.window_width - x),
                     first_pixel + args.left + x);
    }
  }
}

void FillLetterbox(const LetterboxArgs& args, Context& context) {
  const Columns columns(args);
  context.ParallelFor(args.height, 128, [&](int64_t begin, int64_t end) {
    WithType(args.dtype, [&](auto type) { FillRows<decltype(type)>(args, columns, begin, end); });
  });
}

}  // namespace
}  // namespace boxserve::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace boxserve::kernels::cpu {

HWY_EXPORT(FillLetterbox);

void Backend::Letterbox(const LetterboxArgs& args, Context& context) {
  HWY_DYNAMIC_DISPATCH(FillLetterbox)(args, context);
}

}  // namespace boxserve::kernels::cpu
#endif
