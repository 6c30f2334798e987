// Convolutions in integers. A task first lays out the rows that it reads as one padded band of
// bytes, so that every window is a few runs of memory and none has to be copied.
#if defined(BOXSERVE_KERNELS_CONV_INT8_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BOXSERVE_KERNELS_CONV_INT8_INL_H
#undef BOXSERVE_KERNELS_CONV_INT8_INL_H
#else
#define BOXSERVE_KERNELS_CONV_INT8_INL_H
#endif

#include <cstring>
#include <vector>

#include "kernels/conv/epilogue-inl.h"

HWY_BEFORE_NAMESPACE();
namespace boxserve::conv::HWY_NAMESPACE {

// Two ways to add the products within each 32-bit lane to its sum. Both are exact. vpmaddubsw would
// be quicker than the second, but it saturates.

// Four unsigned bytes by four signed ones. In assembly, so that it needs no target of its own, and
// reaches Cascade Lake and Alder Lake, which have VNNI without the rest of Highway's.
struct DotOfBytes {
  using Input = uint8_t;

  HWY_INLINE static void Add(IntVector inputs, IntVector weights, IntVector& sums) {
#if HWY_TARGET <= HWY_AVX3
    asm("vpdpbusd %2, %1, %0" : "+v"(sums.raw) : "v"(inputs.raw), "v"(weights.raw));
#elif HWY_TARGET == HWY_AVX2
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums.raw) : "x"(inputs.raw), "x"(weights.raw));
#else
    const hn::ScalableTag<uint8_t> bytes;
    const hn::ScalableTag<int8_t> signed_bytes;
    sums = hn::SumOfMulQuadAccumulate(kInts, hn::BitCast(bytes, inputs),
                                      hn::BitCast(signed_bytes, weights), sums);
#endif
  }
};

// Two 16-bit words by two.
struct DotOfWords {
  using Input = int16_t;

  HWY_INLINE static void Add(IntVector inputs, IntVector weights, IntVector& sums) {
    const hn::ScalableTag<int16_t> words;
    sums += hn::WidenMulPairwiseAdd(kInts, hn::BitCast(words, inputs), hn::BitCast(words, weights));
    asm("" : "+v"(sums.raw));  // Or the compiler regroups the sums, and runs out of registers.
  }
};

#if HWY_TARGET <= HWY_AVX3
inline constexpr int kInt8Rows = 8;
inline int Int8PanelWidth(int columns) {
  const int vectors = columns / kLanes;
  return (vectors % 3 == 0 || vectors % 2 == 1 ? 3 : 2) * kLanes;
}
#else
inline constexpr int kInt8Rows = 6;
inline int Int8PanelWidth(int /*columns*/) { return 2 * kLanes; }
#endif

// Where a task's inputs lie: the window of pixel i has a run at starts[i] + each of `runs`.
struct Windows {
  const uint8_t* base = nullptr;
  std::vector<int64_t> starts;  // Padded to whole blocks.
  std::vector<int64_t> runs;
  int64_t run_bytes = 0;
};

// Writes kInt8Rows rows of floats for one panel.
template <typename Dot, int kVectors>
HWY_NOINLINE void MultiplyInt8Block(const Windows& windows, int64_t first_row,
                                    const PackedWeights& packed, int column, float* to) {
  const auto load_ints = [](const float* from)
                             HWY_ATTR { return hn::BitCast(kInts, hn::Load(kTag, from)); };
  IntVector sums[kInt8Rows][kVectors];
  const uint8_t* rows[kInt8Rows];
  HWY_UNROLL(8)
  for (int r = 0; r < kInt8Rows; ++r) {
    rows[r] = windows.base + windows.starts[first_row + r];
    asm("" : "+r"(rows[r]));  // Or the compiler adds the base again at every step.
    HWY_UNROLL(3)
    for (int v = 0; v < kVectors; ++v)
      sums[r][v] = load_ints(packed.offsets.data() + column + v * kLanes);
  }

  const float* weights = packed.Panel(0, column);
  const int64_t run_bytes = windows.run_bytes;
  for (int64_t at : windows.runs) {
    const int64_t end = at + run_bytes;
    do {
      IntVector row[kVectors];
      HWY_UNROLL(3)
      for (int v = 0; v < kVectors; ++v) row[v] = load_ints(weights + v * kLanes);
      HWY_UNROLL(8)
      for (int r = 0; r < kInt8Rows; ++r) {
        int32_t group = 0;
        std::memcpy(&group, rows[r] + at, sizeof group);
        const IntVector inputs = hn::Set(kInts, group);
        HWY_UNROLL(3)
        for (int v = 0; v < kVectors; ++v) Dot::Add(inputs, row[v], sums[r][v]);
      }
      weights += kVectors * kLanes;
      at += sizeof(int32_t);
    } while (at != end);
  }

  HWY_UNROLL(3)
  for (int v = 0; v < kVectors; ++v) {
    const Vector multiplier = hn::Load(kTag, packed.multipliers.data() + column + v * kLanes);
    const Vector bias = hn::Load(kTag, packed.bias.data() + column + v * kLanes);
    HWY_UNROLL(8)
    for (int r = 0; r < kInt8Rows; ++r) {
      hn::Store(hn::MulAdd(hn::ConvertTo(kTag, sums[r][v]), multiplier, bias), kTag,
                to + (r * kVectors + v) * kLanes);
    }
  }
}

// Writes `count` pixels from `first` on as bytes, with no gaps between them.
inline void PackPixels(const Task& task, int64_t first, int64_t count, uint8_t* to) {
  const FeatureMap in = task.in;
  const bool dense = in.stride == in.channels;
  if (in.bytes != nullptr && dense) {
    std::memcpy(to, in.Bytes(first), count * in.channels);
    return;
  }
  if (in.bytes != nullptr) {
    for (int64_t i = 0; i < count; ++i)
      CopyChannels(in.Bytes(first + i), in.channels, to + i * in.channels);
    return;
  }
  // An image's three channels would fill little of a vector, so several pixels are taken as one.
  const int together =
      dense ? static_cast<int>(task.weights.repeated_input.scale.size()) / in.channels : 1;
  const Quantisation scales = task.weights.repeated_input.View();
  for (int64_t i = 0; i < count; i += together) {
    const float* from = in.Pixel(first + i);
    uint8_t* bytes = to + i * in.channels;
    ForVectors(
        std::min<int64_t>(together, count - i) * in.channels, [=](int c, auto access) HWY_ATTR {
          access.Store(LaneScales::Of(scales, c, access).ToBytes(access.Load(from + c)), bytes + c);
        });
  }
}

// Writes `rows` x `columns` pixels from `corner` on, with the zero point outside the map.
inline void PackBand(const Task& task, Position corner, int rows, int columns, uint8_t* to) {
  const Extent in = task.in.extent;
  const int channels = task.in.channels;
  const uint8_t* zero = task.weights.zero_pixel.data();
  for (int y = corner.y; y < corner.y + rows; ++y) {
    const int begin = in.Contains(y, 0) ? std::clamp(-corner.x, 0, columns) : columns;
    const int end = std::clamp(in.width - corner.x, begin, columns);
    for (int x = 0; x < begin; ++x) CopyChannels(zero, channels, to + x * channels);
    if (end > begin) {
      PackPixels(task, in.Index(corner.image, y, corner.x + begin), end - begin,
                 to + begin * channels);
    }
    for (int x = end; x < columns; ++x) CopyChannels(zero, channels, to + x * channels);
    to += int64_t{columns} * channels;
  }
}

template <typename Input>
class Band {
 public:
  // For the task's items from `begin` to `end`, which unless they are chosen lie in one image.
  const Windows& Lay(const Task& task, int64_t begin, int64_t end) {
    const Window window = task.weights.window;
    const int channels = task.in.channels;
    windows_.starts.resize(RoundUp(end - begin, kInt8Rows));
    std::fill(windows_.starts.begin() + (end - begin), windows_.starts.end(), 0);
    int columns = 1;
    if (task.chosen != nullptr) {
      columns = LayApart(task, begin, end);
    } else if (window != Window{}) {
      columns = LayRows(task, begin, end);
    } else if (task.in.bytes != nullptr && sizeof(Input) == 1 && channels % 4 == 0) {
      SetStarts(0, end - begin, 0, task.in.stride);
      return Point(task, task.in.Bytes(begin), columns);
    } else {
      PackPixels(task, begin, end - begin, Reserve((end - begin) * channels));
      SetStarts(0, end - begin, 0, channels);
    }
    return Point(task, sizeof(Input) == 1 ? bytes() : Widen(), columns);
  }

 private:
  uint8_t* bytes() const { return reinterpret_cast<uint8_t*>(bytes_.data()); }

  // A run is read in whole groups, whose weights beyond its end are zero.
  uint8_t* Reserve(int64_t count) {
    count_ = RoundUp(count + 4, 2 * kLanes);
    bytes_.Reserve(count_ / 4);
    return bytes();
  }

  // Of `count` pixels from `first` on, in elements.
  void SetStarts(int64_t first, int64_t count, int64_t start, int64_t step) {
    int64_t* const starts = windows_.starts.data() + first;
    for (int64_t i = 0; i < count; ++i) starts[i] = (start + i * step) * int64_t{sizeof(Input)};
  }

  // These two return the width of what they lay out.
  int LayRows(const Task& task, int64_t begin, int64_t end) {
    const Window window = task.weights.window;
    const Extent out = task.out.extent;
    const int channels = task.in.channels;
    const Position first = Position::Of(begin, out);
    const Position corner = {first.image, window.y.Input(first.y, 0), window.x.Input(0, 0)};
    const int rows = window.y.Input(Position::Of(end - 1, out).y, window.y.size - 1) - corner.y + 1;
    const int columns = window.x.Input(out.width - 1, window.x.size - 1) - corner.x + 1;
    PackBand(task, corner, rows, columns, Reserve(int64_t{rows} * columns * channels));
    for (int64_t done = 0, row = 0, x = first.x; done < end - begin;
         row += window.y.stride, x = 0) {
      const int64_t count = std::min(out.width - x, end - begin - done);
      SetStarts(done, count, (row * columns + x * window.x.stride) * channels,
                window.x.stride * channels);
      done += count;
    }
    return columns;
  }

  int LayApart(const Task& task, int64_t begin, int64_t end) {
    const Window window = task.weights.window;
    const int rows = (window.y.size - 1) * window.y.dilation + 1;
    const int columns = (window.x.size - 1) * window.x.dilation + 1;
    const int64_t each = int64_t{rows} * columns * task.in.channels;
    uint8_t* to = Reserve((end - begin) * each);
    for (int64_t i = begin; i < end; ++i) {
      const Position at = Position::Of(task.Item(i), task.out.extent);
      PackBand(task, {at.image, window.y.Input(at.y, 0), window.x.Input(at.x, 0)}, rows, columns,
               to + (i - begin) * each);
    }
    SetStarts(0, end - begin, 0, each);
    return columns;
  }

  const uint8_t* Widen() {
    const hn::ScalableTag<int16_t> tag;
    const hn::Rebind<uint8_t, decltype(tag)> narrow;
    auto* words = reinterpret_cast<int16_t*>(words_.Reserve(count_ / 2));
    for (int64_t i = 0; i < count_; i += 2 * kLanes) {
      hn::Store(hn::PromoteTo(tag, hn::Load(narrow, bytes() + i)), tag, words + i);
    }
    return reinterpret_cast<const uint8_t*>(words);
  }

  const Windows& Point(const Task& task, const uint8_t* base, int columns) {
    const Window window = task.weights.window;
    const int64_t pixel_bytes = task.in.channels * int64_t{sizeof(Input)};
    windows_.base = base;
    windows_.runs.clear();
    for (int tap = 0; tap < window.taps(); tap += TapsInRun(window)) {
      const int64_t down = int64_t{tap / window.x.size} * window.y.dilation * columns;
      windows_.runs.push_back((down + tap % window.x.size * window.x.dilation) * pixel_bytes);
    }
    windows_.run_bytes = RoundUp(TapsInRun(window) * pixel_bytes, 4);
    return windows_;
  }

  Buffer bytes_, words_;
  int64_t count_ = 0;
  Windows windows_;
};

template <typename Dot>
void MultiplyInt8(const Task& task, const Windows& windows, int64_t begin, int rows) {
  // Their sums stay in the first-level cache until they are finished.
  constexpr int kRowsAtOnce = 48;
  const PackedWeights& weights = task.weights;
  float* const sums = Scratch(int64_t{kRowsAtOnce} * weights.panel);
  for (int column = task.first_column; column < task.end_column; column += weights.panel) {
    const int width = std::min(weights.panel, weights.columns - column);
    auto block = width == kLanes ? MultiplyInt8Block<Dot, 1> : MultiplyInt8Block<Dot, 2>;
#if HWY_TARGET <= HWY_AVX3
    if (width == 3 * kLanes) block = MultiplyInt8Block<Dot, 3>;
#endif
    for (int first = 0; first < rows; first += kRowsAtOnce) {
      const int count = std::min(kRowsAtOnce, rows - first);
      for (int row = 0; row < count; row += kInt8Rows) {
        block(windows, first + row, weights, column, sums + row * width);
      }
      FinishItems(task, begin + first, begin + first + count, sums, column, width);
    }
  }
}

template <typename Dot>
void Int8(const Task& task) {
  thread_local Band<typename Dot::Input> band;
  const int64_t image = int64_t{task.out.extent.height} * task.out.extent.width;
  for (int64_t begin = task.begin; begin < task.end;) {
    const int64_t end =
        task.chosen != nullptr ? task.end : std::min(task.end, RoundUp(begin + 1, image));
    MultiplyInt8<Dot>(task, band.Lay(task, begin, end), begin, static_cast<int>(end - begin));
    begin = end;
  }
}

inline bool HasVnni() {
#if HWY_TARGET <= HWY_AVX3
  return __builtin_cpu_supports("avx512vnni");
#elif HWY_TARGET == HWY_AVX2
  return __builtin_cpu_supports("avxvnni");
#else
  return false;
#endif
}

}  // namespace boxserve::conv::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
