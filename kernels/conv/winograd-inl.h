// 3 x 3 convolutions of stride 1 or 2 by Winograd's F(4x4, 3x3); see simd.h.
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
using winograd::kTileWidth;

template <int kOfStride>
struct TileAt {
  static constexpr int kStride = kOfStride;
  static constexpr int kHeight = winograd::TileHeight(kStride);
  static constexpr int kPatchHeight = winograd::PatchSide(kHeight, kStride);
  static constexpr int kPatchWidth = winograd::PatchSide(kTileWidth, kStride);
};

// Keeps the compiler from working out dozens of addresses before a loop that may run only once.
template <typename T>
HWY_INLINE void Conceal(T*& pointer) {
  asm("" : "+r"(pointer));
}

// The transforms along one axis, which their lengths tell apart. Four outputs at stride 1:
HWY_INLINE void ToPoints(const Vector (&d)[6], Vector (&to)[6]) {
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

HWY_INLINE void FromPoints(const Vector (&m)[6], Vector (&to)[4]) {
  const Vector even_a = m[1] + m[2];
  const Vector odd_a = m[1] - m[2];
  const Vector even_b = m[3] + m[4];
  const Vector odd_b = m[3] - m[4];
  to[0] = m[0] + even_a + even_b;
  to[1] = hn::MulAdd(All(kA), odd_a, All(kB) * odd_b);
  to[2] = hn::MulAdd(All(kA * kA), even_a, All(kB * kB) * even_b);
  to[3] = hn::MulAdd(All(kA * kA * kA), odd_a, hn::MulAdd(All(kB * kB * kB), odd_b, m[5]));
}

// Four at stride 2: the five finite points of the even inputs, and then the odd inputs as they are.
HWY_INLINE void ToPoints(const Vector (&d)[9], Vector (&to)[9]) {
  Vector points[6];
  ToPoints({d[0], d[2], d[4], d[6], d[8], d[8]}, points);
  HWY_UNROLL(5)
  for (int i = 0; i < 5; ++i) to[i] = points[i];
  BOXSERVE_FOUR(to[5 + i] = d[2 * i + 1]);
}

HWY_INLINE void FromPoints(const Vector (&m)[9], Vector (&to)[4]) {
  FromPoints({m[0], m[1], m[2], m[3], m[4], m[8]}, to);  // This adds its last to the last output.
  HWY_UNROLL(3)
  for (int i = 0; i < 3; ++i) to[i] += m[5 + i];
}

// Two at stride 2, likewise, by the points 0, 1 and infinity.
HWY_INLINE void ToPoints(const Vector (&d)[5], Vector (&to)[5]) {
  to[0] = d[0] - d[2];
  to[1] = d[2];
  to[2] = d[4] - d[2];
  to[3] = d[1];
  to[4] = d[3];
}

HWY_INLINE void FromPoints(const Vector (&m)[5], Vector (&to)[2]) {
  to[0] = m[0] + m[1] + m[3];
  to[1] = m[2] + m[1] + m[4];
}

// Writes a patch as one row of each matrix of inputs. `pixel(y, x, c)` finds a channel.
template <typename Tile, typename Pixel>
HWY_INLINE void TransformPixels(const Pixel& pixel, int channels, float* to,
                                int64_t matrix_stride) {
  ForVectors(channels, [&](int c, auto access) HWY_ATTR __attribute__((always_inline)) {
    Vector across[Tile::kPatchHeight][Tile::kPatchWidth];
    HWY_UNROLL(9)
    for (int y = 0; y < Tile::kPatchHeight; ++y) {
      Vector row[Tile::kPatchWidth];
      HWY_UNROLL(9)
      for (int x = 0; x < Tile::kPatchWidth; ++x) row[x] = access.Load(pixel(y, x, c));
      ToPoints(row, across[y]);
    }
    float* point = to + c;
    Conceal(point);
    HWY_UNROLL(9)
    for (int x = 0; x < Tile::kPatchWidth; ++x) {
      Vector column[Tile::kPatchHeight];
      Vector points[Tile::kPatchHeight];
      HWY_UNROLL(9)
      for (int y = 0; y < Tile::kPatchHeight; ++y) column[y] = across[y][x];
      ToPoints(column, points);
      HWY_UNROLL(9)
      for (int y = 0; y < Tile::kPatchHeight; ++y, point += matrix_stride) {
        hn::Store(points[y], kTag, point);
      }
    }
  });
}

template <typename Tile>
HWY_NOINLINE void TransformPatch(const Task& task, Position tile, float* to,
                                 int64_t matrix_stride) {
  const FeatureMap& in = task.in;
  const int top = task.weights.window.y.Input(tile.y * Tile::kHeight, 0);
  const int left = task.weights.window.x.Input(tile.x * kTileWidth, 0);
  const int64_t across = in.stride;
  const int64_t down = across * in.extent.width;
  const int64_t corner = in.extent.Index(tile.image, top, left) * across;
  if (in.extent.Contains(top, left) &&
      in.extent.Contains(top + Tile::kPatchHeight - 1, left + Tile::kPatchWidth - 1)) {
    const float* const first = in.data + corner;
    const auto pixel = [=](int y, int x, int c) {
      const float* row = first + y * down + c;
      Conceal(row);
      // The next patch, since at stride 2 a task has more inputs than its products can prefetch.
      if (Tile::kStride == 2) PrefetchLine(row + (x + 2 * kTileWidth) * across);
      return row + x * across;
    };
    return TransformPixels<Tile>(pixel, in.channels, to, matrix_stride);
  }
  const float* patch[Tile::kPatchHeight][Tile::kPatchWidth];
  for (int y = 0; y < Tile::kPatchHeight; ++y) {
    for (int x = 0; x < Tile::kPatchWidth; ++x) {
      patch[y][x] = in.extent.Contains(top + y, left + x)
                        ? in.data + (corner + y * down + x * across)
                        : task.weights.zeros.data();
    }
  }
  TransformPixels<Tile>([&](int y, int x, int c) { return patch[y][x] + c; }, in.channels, to,
                        matrix_stride);
}

// Turns one row of each of the matrices into the pixels of a tile.
template <typename Tile>
inline void TransformTile(const float* from, int64_t matrix_stride, const float* bias, int columns,
                          float* to) {
  for (int c = 0; c < columns; c += kLanes) {
    Vector down[Tile::kPatchWidth][Tile::kHeight];
    const float* point = from + c;
    Conceal(point);
    HWY_UNROLL(9)
    for (int x = 0; x < Tile::kPatchWidth; ++x) {
      Vector column[Tile::kPatchHeight];
      HWY_UNROLL(9)
      for (int y = 0; y < Tile::kPatchHeight; ++y, point += matrix_stride)
        column[y] = hn::Load(kTag, point);
      FromPoints(column, down[x]);
    }
    const Vector offset = hn::Load(kTag, bias + c);
    float* pixel = to + c;
    HWY_UNROLL(4)
    for (int y = 0; y < Tile::kHeight; ++y) {
      Vector row[Tile::kPatchWidth];
      Vector sums[kTileWidth];
      HWY_UNROLL(9)
      for (int x = 0; x < Tile::kPatchWidth; ++x) row[x] = down[x][y];
      FromPoints(row, sums);
      HWY_UNROLL(4)
      for (int x = 0; x < kTileWidth; ++x, pixel += columns)
        hn::Store(sums[x] + offset, kTag, pixel);
    }
  }
}

// Multiplies each point's matrix of inputs by its weights.
template <typename Tile>
HWY_NOINLINE void MultiplyPoints(const Task& task, const float* inputs, float* products,
                                 int64_t matrix_stride) {
  constexpr int kPointsAcross = winograd::Points(kTileWidth);
  constexpr int kPointsDown = winograd::Points(Tile::kHeight);
  const PackedWeights& weights = task.weights;
  const int rows = static_cast<int>(task.end - task.begin);
  const int columns = task.end_column - task.first_column;
  Lookahead next = NextInputs(task, winograd::Reach(weights.window),
                              winograd::Tiles(task.out.extent, Tile::kStride));
  // Narrow layers would spend a fifth of their time on preparing each small product afresh.
  const bool is_small = columns <= weights.panel && IsOnePart(weights.depth, columns);
  const RowBlocks blocks(rows, std::min(columns, weights.panel));
  Product product = {.input_stride = RoundUp(weights.depth, kLanes),
                     .depth = weights.depth,
                     .start = weights.zeros.data(),
                     .sum_stride = columns};
  for (int x = 0; x < Tile::kPatchWidth; ++x) {
    for (int y = 0; y < Tile::kPatchHeight;
         ++y, inputs += matrix_stride, products += matrix_stride) {
      const int matrix =
          std::min(x, kPointsAcross - 1) * kPointsDown + std::min(y, kPointsDown - 1);
      const bool cold = task.cold && x < kPointsAcross && y < kPointsDown;
      for (int column = 0; column < columns; column += weights.panel) {
        product.inputs = inputs;
        product.weights = weights.Panel(matrix, task.first_column + column);
        product.sums = products + column;
        if (is_small) {
          blocks.Multiply(product, cold, next, [](int, int) {});
        } else {
          MultiplyPanel(product, rows, std::min(weights.panel, columns - column), cold, next,
                        [](int, int) {});
        }
      }
    }
  }
}

template <typename Tile>
HWY_NOINLINE void WinogradOver(const Task& task) {
  constexpr int kProducts = Tile::kPatchHeight * Tile::kPatchWidth;
  const PackedWeights& weights = task.weights;
  const Extent out = task.out.extent;
  const Extent tiles = winograd::Tiles(out, Tile::kStride);
  const int rows = static_cast<int>(task.end - task.begin);
  const int depth = static_cast<int>(RoundUp(weights.depth, kLanes));
  const int columns = task.end_column - task.first_column;

  // Each matrix of products overwrites inputs that are already spent, which halves the cache that
  // a task needs. An odd number of lines keeps the matrices out of each other's cache sets.
  const int64_t matrix_stride =
      (CeilDiv(int64_t{rows} * std::max(depth, columns), Buffer::kLineFloats) | 1) *
      Buffer::kLineFloats;
  float* const products =
      Scratch((kProducts + 1) * matrix_stride + Tile::kHeight * kTileWidth * columns);
  float* const inputs = products + matrix_stride;
  float* const sums = inputs + kProducts * matrix_stride;

  Position positions[winograd::kMostTiles];
  for (int row = 0; row < rows; ++row) {
    if (row > 0 && task.chosen == nullptr) {
      positions[row] = positions[row - 1];
      positions[row].Advance(tiles);
    } else {
      positions[row] = Position::Of(task.Item(task.begin + row), tiles);
    }
  }
  for (int row = 0; row < rows; ++row) {
    TransformPatch<Tile>(task, positions[row], inputs + row * depth, matrix_stride);
  }
  MultiplyPoints<Tile>(task, inputs, products, matrix_stride);

  const int channels = std::min(task.end_column, task.out.channels) - task.first_column;
  for (int row = 0; row < rows; ++row) {
    TransformTile<Tile>(products + row * columns, matrix_stride,
                        weights.bias.data() + task.first_column, columns, sums);
    const Position tile = positions[row];
    const int top = tile.y * Tile::kHeight;
    const int left = tile.x * kTileWidth;
    Finish({sums, columns, task.first_column, channels, out.Index(tile.image, top, left),
            std::min(kTileWidth, out.width - left), std::min(Tile::kHeight, out.height - top),
            kTileWidth * columns},
           task.epilogue, task.out);
  }
}

inline void Winograd(const Task& task) {
  if (task.weights.window.x.stride == 1) return WinogradOver<TileAt<1>>(task);
  WinogradOver<TileAt<2>>(task);
}

}  // namespace boxserve::conv::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
