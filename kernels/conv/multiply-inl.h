// The matrix product under both kinds of convolution.
#if defined(BOXSERVE_KERNELS_CONV_MULTIPLY_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BOXSERVE_KERNELS_CONV_MULTIPLY_INL_H
#undef BOXSERVE_KERNELS_CONV_MULTIPLY_INL_H
#else
#define BOXSERVE_KERNELS_CONV_MULTIPLY_INL_H
#endif

#include <array>
#include <utility>

#include "kernels/conv/epilogue-inl.h"

HWY_BEFORE_NAMESPACE();
namespace boxserve::conv::HWY_NAMESPACE {

// The sums of a block of rows x vectors stay in registers, beside one row of weights and one
// broadcast input. These are the most rows for each number of vectors.
#if HWY_TARGET <= HWY_AVX3
inline constexpr std::array kMaxRows = {0, 12, 12, 8, 6, 5};
inline int PanelWidth(int columns) { return columns == 5 * kLanes ? columns : 4 * kLanes; }
#else
inline constexpr std::array kMaxRows = {0, 12, 6};
inline int PanelWidth(int /*columns*/) { return 2 * kLanes; }
#endif
inline constexpr int kMostRows = 12;

// sums = start + inputs x weights
struct Product {
  const float* inputs;
  int64_t input_stride;
  const float* weights;
  int depth;
  const float* start;
  int64_t start_stride;  // Zero repeats one row, such as the bias.
  float* sums;
  int64_t sum_stride;
};

// Prefetches one vector from `ahead` for each step of depth.
template <int kRows, int kVectors>
HWY_NOINLINE void MultiplyBlock(const Product& product, const float* ahead) {
  Vector sums[kRows][kVectors];
  HWY_UNROLL(12)
  for (int r = 0; r < kRows; ++r) {
    HWY_UNROLL(5)
    for (int v = 0; v < kVectors; ++v) {
      sums[r][v] = hn::Load(kTag, product.start + r * product.start_stride + v * kLanes);
    }
  }

  // One pointer serves three rows; with one each, x86 would run out of registers.
  constexpr int kPointers = (kRows + 2) / 3;
  const int64_t stride = product.input_stride;
  const float* inputs[kPointers];
  HWY_UNROLL(4)
  for (int i = 0; i < kPointers; ++i) inputs[i] = product.inputs + 3 * i * stride;
  const float* weights = product.weights;

  const auto step = [&](int k) HWY_ATTR __attribute__((always_inline)) {
    Vector row[kVectors];
    HWY_UNROLL(5)
    for (int v = 0; v < kVectors; ++v) {
      row[v] = hn::Load(kTag, weights + (k * kVectors + v) * kLanes);
    }
    if (k * kLanes % Buffer::kLineFloats == 0) PrefetchLine(ahead + k * kLanes);
    HWY_UNROLL(12)
    for (int r = 0; r < kRows; ++r) {
      const Vector input = hn::Set(kTag, inputs[r / 3][r % 3 * stride + k]);
      HWY_UNROLL(5)
      for (int v = 0; v < kVectors; ++v) sums[r][v] = hn::MulAdd(input, row[v], sums[r][v]);
    }
  };
  const auto advance = [&](int steps) __attribute__((always_inline)) {
    weights += steps * kVectors * kLanes;
    ahead += steps * kLanes;
    HWY_UNROLL(4)
    for (int i = 0; i < kPointers; ++i) {
      inputs[i] += steps;
      asm("" : "+r"(inputs[i]));  // Keeps the compiler from going back to a pointer for each row.
    }
  };
  for (int pairs = product.depth / 2; pairs > 0; --pairs) {
    step(0);
    step(1);
    advance(2);
  }
  if (product.depth % 2 != 0) step(0);

  float* const to = product.sums;
  const int64_t to_stride = product.sum_stride;
  HWY_UNROLL(12)
  for (int r = 0; r < kRows; ++r) {
    HWY_UNROLL(5)
    for (int v = 0; v < kVectors; ++v) hn::Store(sums[r][v], kTag, to + r * to_stride + v * kLanes);
  }
}

using BlockFunction = void (*)(const Product&, const float*);
using BlockFunctions = std::array<BlockFunction, kMostRows + 1>;

template <int kVectors, int... kIndex>
constexpr BlockFunctions BlocksOfWidth(std::integer_sequence<int, kIndex...> /*rows*/) {
  return {nullptr, MultiplyBlock<kIndex + 1, kVectors>...};
}

template <int... kVectors>
constexpr auto AllBlocks(std::integer_sequence<int, kVectors...> /*widths*/) {
  return std::array{
      BlocksOfWidth<kVectors>(std::make_integer_sequence<int, kMaxRows[kVectors]>{})...};
}

// By vectors, then rows.
inline constexpr auto kBlocks = AllBlocks(std::make_integer_sequence<int, kMaxRows.size()>{});

// Memory that is about to be wanted, handed out in pieces to the blocks that prefetch it.
class Lookahead {
 public:
  void Add(const float* from, int64_t floats) { runs_[count_++] = {from, floats}; }

  // Null once all is handed out.
  const float* NextPiece(int64_t floats) {
    while (count_ > 0 && runs_[count_ - 1].floats <= 0) --count_;
    if (count_ == 0) return nullptr;
    Run& run = runs_[count_ - 1];
    run.floats -= floats;
    return std::exchange(run.from, run.from + floats);
  }

  static constexpr int kMaxRuns = 8;

 private:
  struct Run {
    const float* from;
    int64_t floats;
  };
  Run runs_[kMaxRuns];
  int count_ = 0;
};

// What the task after this one reads, less the rows that it shares with the items above it.
inline Lookahead NextInputs(const Task& task, const Window& window, const Extent& items) {
  Lookahead next;
  const FeatureMap& in = task.in;
  if (task.chosen != nullptr || in.stride != in.channels) return next;
  const Position at = Position::Of(task.end, items);
  const int64_t pixels = (task.end - task.begin) * window.x.stride;
  const int fresh_rows = std::min({window.y.size, window.y.stride, Lookahead::kMaxRuns});
  for (int row = 1; row <= fresh_rows; ++row) {
    const int y = window.y.Input(at.y, window.y.size - row);
    const int64_t first = in.extent.Index(at.image, y, at.x * window.x.stride);
    if (first >= 0 && first + pixels <= in.extent.pixels()) {
      next.Add(in.Pixel(first), pixels * in.stride);
    }
  }
  return next;
}

// Multiplies `rows` rows by one panel, and calls `done(first row, count)` as their sums complete.
// Meanwhile it prefetches the weights that follow, if they are `cold`, and then `later`.
template <typename Done>
HWY_INLINE void MultiplyPanel(const Product& whole, int rows, int width, bool cold,
                              Lookahead& later, const Done& done) {
  // This much of a panel stays in the first-level cache while the rows pass by.
  constexpr int kResidentFloats = 8192;
  const int vectors = width / kLanes;
  const int blocks = (rows + kMaxRows[vectors] - 1) / kMaxRows[vectors];
  const int few_rows = rows / blocks;
  const int longer_blocks = rows % blocks;
  const int max_depth = kResidentFloats / width;

  for (int k = 0; k < whole.depth;) {
    const int left = whole.depth - k;
    Product part = whole;
    part.depth = left < max_depth * 3 / 2 ? left : max_depth;
    part.inputs += k;
    part.weights += int64_t{k} * width;
    if (k > 0) {
      part.start = whole.sums;
      part.start_stride = whole.sum_stride;
    }
    k += part.depth;
    const float* next_weights = whole.weights + int64_t{k} * width;
    for (int block = 0, row = 0; block < blocks; ++block) {
      const int count = few_rows + (block < longer_blocks ? 1 : 0);
      const float* ahead = cold && block < vectors ? next_weights + block * part.depth * kLanes
                                                   : later.NextPiece(part.depth * kLanes);
      kBlocks[vectors][count](part, ahead != nullptr ? ahead : part.weights);
      if (k == whole.depth) done(row, count);
      row += count;
      part.inputs += count * part.input_stride;
      part.start += count * part.start_stride;
      part.sums += count * part.sum_stride;
    }
  }
}

}  // namespace boxserve::conv::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
