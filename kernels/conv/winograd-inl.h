// 3 x 3 convolutions of stride 1 by Winograd's F(4x4, 3x3); see simd.h.
#if defined(BOXSERVE_KERNELS_CONV_WINOGRAD_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BOXSERVE_KERNELS_CONV_WINOGRAD_INL_H
#undef BOXSERVE_KERNELS_CONV_WINOGRAD_INL_H
#else
#define BOXSERVE_KERNELS_CONV_WINOGRAD_INL_H
#endif

#include "kernels/conv/multiply-inl.h"

HWY_BEFORE_NAMESPACE();
namespace boxserve::conv::HWY_NAMESPACE {

using winograd::kA;
using winograd::kB;
using winograd::kPatch;
using winograd::kPoints;
using winograd::kTile;

HWY_INLINE void ToPoints(const Vector (&d)[kPatch], Vector (&to)[kPatch]) {
  const Vector even_a = hn::NegMulAdd(All(kB * kB), d[2], d[4]);
  const Vector odd_a = hn::NegMulAdd(All(kB * kB), d[1], d[3]);
  const Vector even_b = hn::NegMulAdd(All(kA * kA), d[2], d[4]);
  const Vector odd_b = hn::NegMulAdd(All(kA * kA), d[1], d[3]);
  to[0] = hn::NegMulAdd(All(kA * kA + kB * kB), d[2], d[0] + d[4]);
  to[1] = hn::MulAdd(All(kA), odd_a, even_a);
  to[2] = hn::NegMulAdd(All(kA), odd_a, even_a);
  to[3] = hn::MulAdd(All(kB), odd_b, even_b);
  to[4] = hn::NegMulAdd(All(kB), odd_b, even_b);
  to[5] = hn::NegMulAdd(All(kA * kA + kB * kB), d[3], d[1] + d[5]);
}

HWY_INLINE void FromPoints(const Vector (&m)[kPatch], Vector (&to)[kTile]) {
  const Vector even_a = m[1] + m[2];
  const Vector odd_a = m[1] - m[2];
  const Vector even_b = m[3] + m[4];
  const Vector odd_b = m[3] - m[4];
  to[0] = m[0] + even_a + even_b;
  to[1] = hn::MulAdd(All(kA), odd_a, All(kB) * odd_b);
  to[2] = hn::MulAdd(All(kA * kA), even_a, All(kB * kB) * even_b);
  to[3] = hn::MulAdd(All(kA * kA * kA), odd_a, hn::MulAdd(All(kB * kB * kB), odd_b, m[5]));
}

// Writes the patch under `tile` as one row of each of 36 matrices, `matrix_stride` apart.
inline void TransformPatch(const Task& task, Position tile, float* to, int64_t matrix_stride) {
  const FeatureMap in = task.in;
  const int top = tile.y * kTile - task.weights.window.y.padding;
  const int left = tile.x * kTile - task.weights.window.x.padding;
  const float* patch[kPatch][kPatch];
  if (in.extent.Contains(top, left) && in.extent.Contains(top + kPatch - 1, left + kPatch - 1)) {
    const float* row = in.Pixel(in.extent.Index(tile.image, top, left));
    for (int y = 0; y < kPatch; ++y, row += in.extent.width * in.stride) {
      HWY_UNROLL(6)
      for (int x = 0; x < kPatch; ++x) patch[y][x] = row + x * in.stride;
    }
  } else {
    for (int y = 0; y < kPatch; ++y) {
      for (int x = 0; x < kPatch; ++x) {
        patch[y][x] = in.extent.Contains(top + y, left + x)
                          ? in.Pixel(in.extent.Index(tile.image, top + y, left + x))
                          : task.weights.zeros.data();
      }
    }
  }

  ForVectors(in.channels, [&](int c, auto access) HWY_ATTR {
    Vector across[kPatch][kPatch];
    HWY_UNROLL(6)
    for (int y = 0; y < kPatch; ++y) {
      Vector row[kPatch];
      HWY_UNROLL(6)
      for (int x = 0; x < kPatch; ++x) row[x] = access.Load(patch[y][x] + c);
      ToPoints(row, across[y]);
    }
    float* point = to + c;
    HWY_UNROLL(6)
    for (int x = 0; x < kPatch; ++x) {
      Vector column[kPatch];
      Vector points[kPatch];
      HWY_UNROLL(6)
      for (int y = 0; y < kPatch; ++y) column[y] = across[y][x];
      ToPoints(column, points);
      HWY_UNROLL(6)
      for (int y = 0; y < kPatch; ++y, point += matrix_stride) hn::Store(points[y], kTag, point);
    }
  });
}

// Turns one row of each of 36 matrices into the 16 rows of a tile.
inline void TransformTile(const float* from, int64_t matrix_stride, const float* bias, int columns,
                          float* to) {
  for (int c = 0; c < columns; c += kLanes) {
    Vector down[kPatch][kTile];
    const float* point = from + c;
    HWY_UNROLL(6)
    for (int x = 0; x < kPatch; ++x) {
      Vector column[kPatch];
      HWY_UNROLL(6)
      for (int y = 0; y < kPatch; ++y, point += matrix_stride) column[y] = hn::Load(kTag, point);
      FromPoints(column, down[x]);
    }
    const Vector offset = hn::Load(kTag, bias + c);
    float* pixel = to + c;
    HWY_UNROLL(4)
    for (int y = 0; y < kTile; ++y) {
      Vector row[kPatch];
      Vector sums[kTile];
      HWY_UNROLL(6)
      for (int x = 0; x < kPatch; ++x) row[x] = down[x][y];
      FromPoints(row, sums);
      HWY_UNROLL(4)
      for (int x = 0; x < kTile; ++x, pixel += columns) hn::Store(sums[x] + offset, kTag, pixel);
    }
  }
}

inline void Winograd(const Task& task) {
  const PackedWeights& weights = task.weights;
  const Extent out = task.out.extent;
  const Extent tiles = winograd::Tiles(out);
  const int rows = static_cast<int>(task.end - task.begin);
  const int depth = static_cast<int>(RoundUp(weights.depth, kLanes));
  const int columns = task.end_column - task.first_column;

  // Each matrix of products overwrites inputs that are already spent, which halves the cache that
  // a task needs. An odd number of lines keeps the matrices out of each other's cache sets.
  const int64_t matrix_stride =
      (CeilDiv(int64_t{rows} * std::max(depth, columns), Buffer::kLineFloats) | 1) *
      Buffer::kLineFloats;
  float* const products = Scratch((kPoints + 1) * matrix_stride + kTile * kTile * columns);
  float* const inputs = products + matrix_stride;
  float* const sums = inputs + kPoints * matrix_stride;

  for (int row = 0; row < rows; ++row) {
    TransformPatch(task, Position::Of(task.Item(task.begin + row), tiles), inputs + row * depth,
                   matrix_stride);
  }

  Lookahead next = NextInputs(task, winograd::Reach(weights.window), tiles);
  for (int point = 0; point < kPoints; ++point) {
    for (int column = task.first_column; column < task.end_column; column += weights.panel) {
      const Product product = {
          .inputs = inputs + point * matrix_stride,
          .input_stride = depth,
          .weights = weights.Panel(point, column),
          .depth = weights.depth,
          .start = weights.zeros.data(),
          .sums = products + point * matrix_stride + (column - task.first_column),
          .sum_stride = columns};
      MultiplyPanel(product, rows, std::min(weights.panel, weights.columns - column), task.cold,
                    next, [](int, int) {});
    }
  }

  const int channels = std::min(task.end_column, task.out.channels) - task.first_column;
  for (int row = 0; row < rows; ++row) {
    TransformTile(products + row * columns, matrix_stride, weights.bias.data() + task.first_column,
                  columns, sums);
    const Position tile = Position::Of(task.Item(task.begin + row), tiles);
    int64_t pixels[kTile * kTile];
    HWY_UNROLL(16)
    for (int i = 0; i < kTile * kTile; ++i) {
      const int y = tile.y * kTile + i / kTile;
      const int x = tile.x * kTile + i % kTile;
      pixels[i] = y < out.height && x < out.width ? out.Index(tile.image, y, x) : -1;
    }
    Finish({sums, columns, pixels, kTile * kTile, task.first_column, channels}, task.epilogue,
           task.out);
  }
}

}  // namespace boxserve::conv::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
