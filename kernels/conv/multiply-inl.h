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
  // A row of inputs may lie in several runs of `depth`, as the lines of a window do in an image.
  int runs = 1;
  int64_t run_stride = 0;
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
  for (int runs = product.runs;;) {
    for (int pairs = product.depth / 2; pairs > 0; --pairs) {
      step(0);
      step(1);
      advance(2);
    }
    if (product.depth % 2 != 0) {
      step(0);
      advance(1);
    }
    if (--runs == 0) break;
    HWY_UNROLL(4)
    for (int i = 0; i < kPointers; ++i) inputs[i] += product.run_stride - product.depth;
  }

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

// Prefetches stall on pages that the TLB lacks, and in a virtual machine finding one takes long.
// One early line of each page lets those walks overlap.
HWY_INLINE void TouchPages(const float* from, int64_t floats) {
  constexpr int64_t kPageFloats = 1024;
  for (int64_t at = 0; at < floats; at += kPageFloats) PrefetchLine(from + at);
}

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

  static constexpr int kMaxRuns = 9;

 private:
  struct Run {
    const float* from;
    int64_t floats;
  };
  Run runs_[kMaxRuns];
  int count_ = 0;
};

// What the task after this one reads, less the rows that it shares with the items above it, and
// then `task.to_prefetch`.
inline Lookahead NextInputs(const Task& task, const Window& window, const Extent& items) {
  Lookahead next;
  next.Add(task.to_prefetch.data(), std::ssize(task.to_prefetch));
  TouchPages(task.to_prefetch.data(), std::min<int64_t>(std::ssize(task.to_prefetch), 16384));
  const FeatureMap& in = task.in;
  if (task.chosen != nullptr || in.stride != in.channels) return next;
  const Position at = Position::Of(task.end, items);
  const int64_t pixels = (task.end - task.begin) * window.x.stride;
  const int fresh_rows = std::min({window.y.size, window.y.stride, Lookahead::kMaxRuns - 1});
  for (int row = 1; row <= fresh_rows; ++row) {
    const int y = window.y.Input(at.y, window.y.size - row);
    const int64_t first = in.extent.Index(at.image, y, at.x * window.x.stride);
    if (first >= 0 && first + pixels <= in.extent.pixels()) {
      next.Add(in.Pixel(first), pixels * in.stride);
    }
  }
  return next;
}

// This much of a panel stays in the first-level cache while the rows pass by.
inline constexpr int kResidentFloats = 8192;

// Deeper products are taken in parts, and cannot have runs.
inline bool IsOnePart(int depth, int width) { return depth * width < kResidentFloats * 3 / 2; }

// Cuts the rows of a product into blocks of nearly equal height, for a panel of `width` columns.
class RowBlocks {
 public:
  RowBlocks(int rows, int width)
      : vectors_(width / kLanes),
        count_((rows + kMaxRows[vectors_] - 1) / kMaxRows[vectors_]),
        few_rows_(rows / count_),
        longer_(rows % count_) {}

  // Calls `done(first row, count)` as sums complete. Meanwhile it prefetches the weights that
  // follow, if they are `cold`, and then `later`. It moves the pointers of `part` past its rows.
  template <typename Done>
  HWY_INLINE void Multiply(Product& part, bool cold, Lookahead& later, const Done& done) const {
    const int64_t block_floats = int64_t{part.depth} * part.runs * kLanes;
    const float* next_weights = part.weights + block_floats * vectors_;
    if (cold) TouchPages(next_weights + kResidentFloats, block_floats * vectors_);
    for (int block = 0, row = 0; block < count_; ++block) {
      const int rows = few_rows_ + (block < longer_ ? 1 : 0);
      const float* ahead = cold && block < vectors_ ? next_weights + block * block_floats
                                                    : later.NextPiece(block_floats);
      kBlocks[vectors_][rows](part, ahead != nullptr ? ahead : part.weights);
      done(row, rows);
      row += rows;
      part.inputs += rows * part.input_stride;
      part.start += rows * part.start_stride;
      part.sums += rows * part.sum_stride;
    }
  }

 private:
  int vectors_;
  int count_;
  int few_rows_;
  int longer_;
};

// RowBlocks::Multiply for any depth.
template <typename Done>
HWY_INLINE void MultiplyPanel(const Product& whole, int rows, int width, bool cold,
                              Lookahead& later, const Done& done) {
  const RowBlocks blocks(rows, width);
  for (int k = 0; k < whole.depth;) {
    const int left = whole.depth - k;
    // Field by field, since a copy in vectors would wait for the stores that made `whole`.
    Product part = {.inputs = whole.inputs + k,
                    .input_stride = whole.input_stride,
                    .weights = whole.weights + int64_t{k} * width,
                    .depth = IsOnePart(left, width) ? left : kResidentFloats / width,
                    .start = k > 0 ? whole.sums : whole.start,
                    .start_stride = k > 0 ? whole.sum_stride : whole.start_stride,
                    .sums = whole.sums,
                    .sum_stride = whole.sum_stride,
                    .runs = whole.runs,
                    .run_stride = whole.run_stride};
    k += part.depth;
    blocks.Multiply(part, cold, later, [&](int row, int count) HWY_ATTR {
      if (k == whole.depth) done(row, count);
    });
  }
}

}  // namespace boxserve::conv::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
