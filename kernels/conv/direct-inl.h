// Convolutions summed tap by tap: any window, and depthwise.
#if defined(BOXSERVE_KERNELS_CONV_DIRECT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BOXSERVE_KERNELS_CONV_DIRECT_INL_H
#undef BOXSERVE_KERNELS_CONV_DIRECT_INL_H
#else
#define BOXSERVE_KERNELS_CONV_DIRECT_INL_H
#endif

#include "kernels/conv/multiply-inl.h"

HWY_BEFORE_NAMESPACE();
namespace boxserve::conv::HWY_NAMESPACE {

inline void GatherWindow(const Task& task, Position at, float* to) {
  const Window& window = task.weights.window;
  const FeatureMap& in = task.in;
  for (int ty = 0; ty < window.y.size; ++ty) {
    for (int tx = 0; tx < window.x.size; ++tx, to += in.channels) {
      const int y = window.y.Input(at.y, ty);
      const int x = window.x.Input(at.x, tx);
      const float* from = in.extent.Contains(y, x) ? in.Pixel(in.extent.Index(at.image, y, x))
                                                   : task.weights.zeros.data();
      CopyChannels(from, in.channels, to);
    }
  }
}

// Lays out the window of each of the task's pixels as one row. May write a vector past a row's end.
inline void GatherWindows(const Task& task, float* to, int64_t to_stride) {
  const Window window = task.weights.window;
  const FeatureMap in = task.in;
  const Extent out = task.out.extent;
  // In a dense map a row of taps is one run of memory, which is copied in whole vectors.
  const bool dense = in.stride == in.channels && window.x.dilation == 1 && task.chosen == nullptr;
  const int span = window.x.size * in.channels;
  const int last_left = in.extent.width - CeilDiv(RoundUp(span, kLanes), in.channels);
  const int64_t step = window.x.stride * in.stride;

  for (int64_t i = task.begin; i < task.end;) {
    const Position at = Position::Of(task.Item(i), out);
    const int left = window.x.Input(at.x, 0);
    if (!dense || left < 0 || left > last_left) {
      GatherWindow(task, at, to);
      ++i;
      to += to_stride;
      continue;
    }
    const int64_t count = std::min<int64_t>(task.end - i, (last_left - left) / window.x.stride + 1);
    for (int ty = 0; ty < window.y.size; ++ty) {
      const int y = window.y.Input(at.y, ty);
      float* row = to + ty * span;
      if (!in.extent.Contains(y, left)) {
        for (int64_t n = 0; n < count; ++n) std::fill_n(row + n * to_stride, span, 0.0F);
        continue;
      }
      const float* from = in.Pixel(in.extent.Index(at.image, y, left));
      for (int64_t n = 0; n < count; ++n, from += step, row += to_stride) {
        for (int c = 0; c < span; c += kLanes) hn::StoreU(hn::LoadU(kTag, from + c), kTag, row + c);
      }
    }
    i += count;
    to += count * to_stride;
  }
}

// Lays out, for each of the task's pixels, the row of `share.start` that it lies over.
inline void GatherStarts(const Task& task, int column, int width, float* to) {
  const int channels = std::min(width, task.out.channels - column);
  const FeatureMap start = task.share.start->Slice(column, channels);
  const Extent out = task.out.extent;
  const int factor = out.width / start.extent.width;
  Position at = Position::Of(task.begin, out);
  for (int64_t i = task.begin; i < task.end; ++i, at.Advance(out), to += width) {
    const float* from = start.Pixel(start.extent.Index(at.image, at.y / factor, at.x / factor));
    ForVectors(channels, [&](int c, auto access)
                             HWY_ATTR { hn::Store(access.Load(from + c), kTag, to + c); });
  }
}

// Points `product` at the task's windows where they lie in the input, if they are evenly spaced.
inline bool FindInPlace(const Task& task, Product& product) {
  const Window& window = task.weights.window;
  const FeatureMap& in = task.in;
  if (task.chosen != nullptr) return false;
  if (window == Window{}) {
    product.inputs = in.Pixel(task.begin);
    product.input_stride = in.stride;
    return true;
  }
  const Position at = Position::Of(task.begin, task.out.extent);
  const int last = at.x + static_cast<int>(task.end - task.begin) - 1;
  const int top = window.y.Input(at.y, 0);
  const int left = window.x.Input(at.x, 0);
  const bool inside = last < task.out.extent.width && in.extent.Contains(top, left) &&
                      in.extent.Contains(window.y.Input(at.y, window.y.size - 1),
                                         window.x.Input(last, window.x.size - 1));
  if (!inside || in.stride != in.channels || window.x.dilation != 1 ||
      !IsOnePart(product.depth, task.weights.panel)) {
    return false;
  }
  product.inputs = in.Pixel(in.extent.Index(at.image, top, left));
  product.input_stride = window.x.stride * in.stride;
  product.depth = window.x.size * in.channels;
  product.runs = window.y.size;
  product.run_stride = in.stride * in.extent.width * window.y.dilation;
  return true;
}

inline void Direct(const Task& task) {
  const PackedWeights& weights = task.weights;
  const int rows = static_cast<int>(task.end - task.begin);
  Product product = {.depth = task.in.channels * weights.window.taps()};
  const bool in_place = FindInPlace(task, product);
  // A row has a vector to spare, and an odd number of lines keeps it out of its neighbours' cache
  // sets.
  const int64_t row_floats =
      in_place ? 0
               : (CeilDiv(weights.depth + kLanes, Buffer::kLineFloats) | 1) * Buffer::kLineFloats;
  float* const sums = Scratch(rows * (weights.panel + row_floats));
  product.sums = sums;
  if (!in_place) {
    float* windows = sums + int64_t{rows} * weights.panel;
    GatherWindows(task, windows, row_floats);
    product.inputs = windows;
    product.input_stride = row_floats;
  }

  Lookahead next = NextInputs(task, weights.window, task.out.extent);
  // The epilogue's own prefetches come in bursts, which stall if they must reach main memory.
  for (const FeatureMap* map : {&task.epilogue.residual, &task.out}) {
    if (map->data != nullptr && map->stride == map->channels && task.chosen == nullptr) {
      next.Add(map->Pixel(task.end), rows * map->stride);
    }
  }
  for (int column = task.first_column; column < task.end_column; column += weights.panel) {
    const int width = std::min(weights.panel, weights.columns - column);
    product.weights = weights.Panel(0, column) + int64_t{task.share.first_channel} * width;
    product.start = weights.bias.data() + column;
    product.sum_stride = width;
    if (task.share.start != nullptr) {
      GatherStarts(task, column, width, sums);
      product.start = sums;
      product.start_stride = width;
    }
    // Enough to pay for the call, in the fours of rows that the epilogue takes.
    constexpr int kVectorsToFinish = 24;
    int finished = 0;
    MultiplyPanel(product, rows, width, task.cold, next, [&](int row, int count) HWY_ATTR {
      const int ready = row + count == rows ? rows : (row + count) / kTogether * kTogether;
      if (ready < rows && (ready - finished) * width < kVectorsToFinish * kLanes) return;
      FinishItems(task, task.begin + finished, task.begin + ready, sums + finished * width, column,
                  width);
      finished = ready;
    });
  }
}

// Sums the windows of four pixels. Taps outside the map read zeros, so that every pixel takes the
// same steps. The weights are one panel, with a row for each tap.
HWY_INLINE void SumDepthwise(const Task& task, const Position (&at)[kTogether], float* sums) {
  const PackedWeights& weights = task.weights;
  const Window window = weights.window;
  const FeatureMap& in = task.in;
  const float* inputs[kMaxDepthwiseTaps][kTogether];
  for (int i = 0; i < kTogether; ++i) {
    const int top = window.y.Input(at[i].y, 0);
    const int left = window.x.Input(at[i].x, 0);
    const int64_t corner = in.extent.Index(at[i].image, top, left);
    const bool inside = in.extent.Contains(top, left) &&
                        in.extent.Contains(window.y.Input(at[i].y, window.y.size - 1),
                                           window.x.Input(at[i].x, window.x.size - 1));
    for (int ty = 0, tap = 0; ty < window.y.size; ++ty) {
      const int down = ty * window.y.dilation;
      for (int tx = 0; tx < window.x.size; ++tx, ++tap) {
        const int across = tx * window.x.dilation;
        inputs[tap][i] = inside || in.extent.Contains(top + down, left + across)
                             ? in.Pixel(corner + int64_t{down} * in.extent.width + across)
                             : weights.zeros.data();
      }
    }
  }

  const int taps = window.taps();
  const int64_t columns = weights.columns;
  ForVectors(in.channels, [&](int c, auto access) HWY_ATTR {
    Vector sum[kTogether];
    BOXSERVE_FOUR(sum[i] = hn::Load(kTag, weights.bias.data() + c));
    const float* weight = weights.values.data() + c;
    for (int tap = 0; tap < taps; ++tap, weight += columns) {
      const Vector factor = hn::Load(kTag, weight);
      BOXSERVE_FOUR(sum[i] = hn::MulAdd(access.Load(inputs[tap][i] + c), factor, sum[i]));
    }
    BOXSERVE_FOUR(hn::Store(sum[i], kTag, sums + i * columns + c));
  });
}

// The same sums for four neighbours in a row, if the usual 3 x 3 windows all lie inside the map.
HWY_INLINE bool SumDepthwiseInside(const Task& task, Position first, float* sums) {
  const PackedWeights& weights = task.weights;
  const FeatureMap& in = task.in;
  const int top = first.y - 1;
  const int left = first.x - 1;
  if (task.chosen != nullptr || weights.window != Window{{3, 1, 1}, {3, 1, 1}} ||
      !in.extent.Contains(top, left) || !in.extent.Contains(top + 2, left + kTogether + 1)) {
    return false;
  }
  const float* const corner = in.Pixel(in.extent.Index(first.image, top, left));
  const int64_t stride = in.stride;
  const int64_t columns = weights.columns;
  ForVectors(in.channels, [&](int c, auto access) HWY_ATTR {
    Vector sum[kTogether];
    BOXSERVE_FOUR(sum[i] = hn::Load(kTag, weights.bias.data() + c));
    for (int ty = 0; ty < 3; ++ty) {
      Vector row[kTogether + 2];
      HWY_UNROLL(6)
      for (int x = 0; x < kTogether + 2; ++x) {
        row[x] = access.Load(corner + (int64_t{ty} * in.extent.width + x) * stride + c);
      }
      HWY_UNROLL(3)
      for (int tx = 0; tx < 3; ++tx) {
        const Vector factor = hn::Load(kTag, weights.values.data() + (ty * 3 + tx) * columns + c);
        BOXSERVE_FOUR(sum[i] = hn::MulAdd(row[i + tx], factor, sum[i]));
      }
    }
    BOXSERVE_FOUR(hn::Store(sum[i], kTag, sums + i * columns + c));
  });
  return true;
}

inline void Depthwise(const Task& task) {
  const int columns = task.weights.columns;
  float* const sums = Scratch(int64_t{kTogether} * columns);
  Position next = Position::Of(task.Item(task.begin), task.out.extent);
  for (int64_t first = task.begin; first < task.end; first += kTogether) {
    const int count = static_cast<int>(std::min<int64_t>(kTogether, task.end - first));
    Position at[kTogether];
    for (int i = 0; i < count; ++i, next.Advance(task.out.extent)) {
      at[i] = task.chosen != nullptr ? Position::Of(task.Item(first + i), task.out.extent) : next;
    }
    std::fill(at + count, at + kTogether, at[0]);
    if (!SumDepthwiseInside(task, at[0], sums)) SumDepthwise(task, at, sums);
    FinishItems(task, first, first + count, sums, 0, columns);
  }
}

}  // namespace boxserve::conv::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
