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

inline void Direct(const Task& task) {
  const PackedWeights& weights = task.weights;
  const int rows = static_cast<int>(task.end - task.begin);
  const bool in_place = weights.window == Window{} && task.chosen == nullptr;
  // A row has a vector to spare, and an odd number of lines keeps it out of its neighbours' cache
  // sets.
  const int64_t row_floats =
      in_place ? 0
               : (CeilDiv(weights.depth + kLanes, Buffer::kLineFloats) | 1) * Buffer::kLineFloats;
  float* const sums = Scratch(rows * (weights.panel + row_floats));

  Product product = {
      .inputs = task.in.data, .input_stride = task.in.stride, .depth = weights.depth, .sums = sums};
  if (in_place) {
    product.inputs = task.in.Pixel(task.begin);
  } else {
    float* windows = sums + int64_t{rows} * weights.panel;
    GatherWindows(task, windows, row_floats);
    product.inputs = windows;
    product.input_stride = row_floats;
  }

  Lookahead next = NextInputs(task, weights.window, task.out.extent);
  for (int column = task.first_column; column < task.end_column; column += weights.panel) {
    const int width = std::min(weights.panel, weights.columns - column);
    const int channels = std::min(width, task.out.channels - column);
    product.weights = weights.Panel(0, column);
    product.start = weights.bias.data() + column;
    product.sum_stride = width;
    MultiplyPanel(product, rows, width, task.cold, next, [&](int row, int count) HWY_ATTR {
      int64_t pixels[kMostRows];
      for (int r = 0; r < count; ++r) pixels[r] = task.Item(task.begin + row + r);
      Finish({sums + row * width, width, pixels, count, column, channels}, task.epilogue, task.out);
    });
  }
}

// The weights are one panel, with a row for each tap.
inline void Depthwise(const Task& task) {
  const PackedWeights& weights = task.weights;
  const Window window = weights.window;
  const FeatureMap in = task.in;
  const int columns = weights.columns;
  float* const sums = Scratch(columns);
  struct Tap {
    const float* input;
    const float* weights;
  } taps[kMaxDepthwiseTaps];

  Position at = Position::Of(task.Item(task.begin), task.out.extent);
  for (int64_t i = task.begin; i < task.end; ++i, at.Advance(task.out.extent)) {
    const int64_t pixel = task.Item(i);
    if (task.chosen != nullptr) at = Position::Of(pixel, task.out.extent);
    int count = 0;
    for (int ty = 0; ty < window.y.size; ++ty) {
      for (int tx = 0; tx < window.x.size; ++tx) {
        const int y = window.y.Input(at.y, ty);
        const int x = window.x.Input(at.x, tx);
        if (!in.extent.Contains(y, x)) continue;
        taps[count++] = {in.Pixel(in.extent.Index(at.image, y, x)),
                         weights.values.data() + int64_t{ty * window.x.size + tx} * columns};
      }
    }
    ForVectors(in.channels, [&](int c, auto access) HWY_ATTR {
      Vector sum = hn::Load(kTag, weights.bias.data() + c);
      for (int t = 0; t < count; ++t) {
        sum = hn::MulAdd(access.Load(taps[t].input + c), hn::Load(kTag, taps[t].weights + c), sum);
      }
      hn::Store(sum, kTag, sums + c);
    });
    Finish({sums, 0, &pixel, 1, 0, in.channels}, task.epilogue, task.out);
  }
}

}  // namespace boxserve::conv::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
