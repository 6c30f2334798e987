#if defined(BOXSERVE_KERNELS_CONV_ATTENTION_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BOXSERVE_KERNELS_CONV_ATTENTION_INL_H
#undef BOXSERVE_KERNELS_CONV_ATTENTION_INL_H
#else
#define BOXSERVE_KERNELS_CONV_ATTENTION_INL_H
#endif

#include <limits>
#include <numbers>

#include "kernels/conv/multiply-inl.h"

HWY_BEFORE_NAMESPACE();
namespace boxserve::conv::HWY_NAMESPACE {

// A matrix in the panels that MultiplyPanel reads.
class Panels {
 public:
  void Pack(const Tokens& matrix, int depth, int columns) {
    depth_ = depth;
    columns_ = static_cast<int>(RoundUp(columns, kLanes));
    panel_ = std::min(columns_, PanelWidth(columns_));
    float* to = values_.Zeroed(int64_t{depth} * columns_);
    zeros_.Zeroed(panel_);
    for (int first = 0; first < columns; first += panel_) {
      const int width = std::min(panel_, columns_ - first);
      const int count = std::min(width, columns - first);
      for (int k = 0; k < depth; ++k, to += width) {
        if (matrix.column_stride == 1) {
          CopyChannels(matrix.data + k * matrix.row_stride + first, count, to);
          continue;
        }
        for (int c = 0; c < count; ++c) to[c] = matrix.At(k, first + c);
      }
    }
  }

  int columns() const { return columns_; }

  void Multiply(const float* inputs, int64_t input_stride, int rows, float* sums) const {
    Lookahead nothing;
    for (int first = 0; first < columns_; first += panel_) {
      const float* weights = values_.data() + int64_t{first} * depth_;
      MultiplyPanel(
          {inputs, input_stride, weights, depth_, zeros_.data(), 0, sums + first, columns_}, rows,
          std::min(panel_, columns_ - first), false, nothing, [](int, int) {});
    }
  }

 private:
  Buffer values_, zeros_;
  int depth_ = 0, columns_ = 0, panel_ = 0;
};

// For x from -80 to 0, by the same steps as Logistic.
HWY_INLINE Vector Exp(Vector x) {
  const Vector log2_e = All(std::numbers::log2e);
  const Vector shifted = hn::MulAdd(x, log2_e, All(kRounder));
  const Vector fraction = hn::MulSub(x, log2_e, shifted - All(kRounder));
  Vector sum = All(kPowersOfFraction[0]);
  HWY_UNROLL(4)
  for (size_t k = 1; k < kPowersOfFraction.size(); ++k) {
    sum = hn::MulAdd(sum, fraction, All(kPowersOfFraction[k]));
  }
  return hn::MulAdd(sum, fraction, All(1)) * PowerOfTwo(shifted);
}

// Softmax but for its division. Returns the sum to divide by.
inline float Exponentiate(float* scores, int count, int padded) {
  std::fill(scores + count, scores + padded, -std::numeric_limits<float>::infinity());
  Vector top = hn::Load(kTag, scores);
  for (int c = kLanes; c < padded; c += kLanes) top = hn::Max(top, hn::Load(kTag, scores + c));
  top = hn::MaxOfLanes(kTag, top);
  Vector sum = hn::Zero(kTag);
  for (int c = 0; c < padded; c += kLanes) {
    // Anything smaller would add only subnormal products, which are slow.
    const Vector weight = Exp(hn::Max(All(-60), hn::Load(kTag, scores + c) - top));
    hn::Store(weight, kTag, scores + c);
    sum += weight;
  }
  return hn::ReduceSum(kTag, sum);
}

inline void AttendQueries(const AttentionShape& shape, const AttentionHead& head, int begin,
                          int end) {
  constexpr int kRows = 24;
  thread_local Panels keys, values;
  keys.Pack({head.keys.data, head.keys.column_stride, head.keys.row_stride}, shape.depth,
            shape.keys);
  values.Pack(head.values, shape.keys, shape.width);
  float* const scores = Scratch(int64_t{kRows} * (keys.columns() + values.columns() + shape.depth));
  float* const mixed = scores + int64_t{kRows} * keys.columns();
  float* const queries = mixed + int64_t{kRows} * values.columns();

  for (int first = begin; first < end; first += kRows) {
    const int rows = std::min(kRows, end - first);
    for (int r = 0; r < rows; ++r) {
      for (int k = 0; k < shape.depth; ++k) {
        queries[r * shape.depth + k] = head.queries.At(first + r, k) * shape.scale;
      }
    }
    keys.Multiply(queries, shape.depth, rows, scores);
    float totals[kRows];
    for (int r = 0; r < rows; ++r) {
      totals[r] = Exponentiate(scores + int64_t{r} * keys.columns(), shape.keys, keys.columns());
    }
    values.Multiply(scores, keys.columns(), rows, mixed);
    for (int r = 0; r < rows; ++r) {
      const Vector share = All(1 / totals[r]);
      float* const to = head.out + (first + r) * head.out_row_stride;
      ForVectors(shape.width, [&](int c, auto access) HWY_ATTR {
        access.Store(hn::Load(kTag, mixed + r * values.columns() + c) * share, to + c);
      });
    }
  }
}

}  // namespace boxserve::conv::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
