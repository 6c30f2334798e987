#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/conv/attention.h"
#include "kernels/conv/buffer.h"
#include "kernels/conv/feature_map.h"
#include "kernels/conv/int8_weights.h"

// The seam between this folder's portable code and what is compiled for each instruction set.
namespace boxserve::conv {

// Winograd's F(4x4, 3x3) makes a tile of 4 x 4 outputs from a patch of 6 x 6 inputs with 36
// products for each pair of channels, where the direct sum takes 144. It interpolates at 0, +-a,
// +-b and infinity. With a b = 1 the transforms stay well scaled, so they round less than with the
// textbook's 1 and 2.
//
// At stride 2 the outer taps meet only the even inputs. They are a filter of two taps, which needs
// no point at infinity, and the middle tap takes its place, once for each odd input. A tile is then
// 2 x 4, since small maps would have too few square ones to pay for reading the weights. Its patch
// of 5 x 9 takes 45 products in place of 72.
namespace winograd {
inline constexpr int kTileWidth = 4;
inline constexpr int kMostTiles = 48;  // In one task.
inline constexpr double kB = 1.4142135623730951;
inline constexpr double kA = 1 / kB;

constexpr int TileHeight(int stride) { return stride == 1 ? 4 : 2; }

// Along one axis of a tile: its inputs, which are as many as its products, and its weights.
constexpr int PatchSide(int outputs, int stride) { return (outputs - 1) * stride + 3; }
constexpr int Points(int outputs) { return outputs + 2; }

inline Extent Tiles(const Extent& out, int stride) {
  return {out.batch, static_cast<int>(CeilDiv(out.height, TileHeight(stride))),
          static_cast<int>(CeilDiv(out.width, kTileWidth))};
}

// The window that gives each tile its patch.
inline Window Reach(const Window& window) {
  const int stride = window.x.stride;
  const int height = TileHeight(stride);
  return {{PatchSide(height, stride), height * stride, window.y.padding},
          {PatchSide(kTileWidth, stride), kTileWidth * stride, window.x.padding}};
}
}  // namespace winograd

inline constexpr int kMaxDepthwiseTaps = 81;

// In int8, a window is summed in runs of taps that are neighbours in memory.
inline int TapsInRun(const Window& window) { return window.x.dilation == 1 ? window.x.size : 1; }

// Matrices of `depth` x `columns`, each cut into panels of `panel` columns (the last may have
// fewer), each of which is stored row by row: the order in which the multiplication reads them.
struct PackedWeights {
  Window window;
  int depth = 0;
  int columns = 0;  // Output channels, padded with zeros to whole vectors.
  int panel = 0;
  Buffer values;
  Buffer bias;
  Buffer zeros;  // As many as there are channels on either side.

  // In int8, each of `values` is a group of four bytes or two words, and each of `offsets` is the
  // integer that takes the inputs' zero points out of a column's sum.
  Buffer offsets;
  Buffer multipliers;
  ChannelScales repeated_input;  // Once, or for as many pixels as fill whole vectors.
  std::vector<uint8_t> zero_pixel;

  const float* Panel(int matrix, int first_column) const {
    return values.data() + (int64_t{matrix} * columns + first_column) * depth;
  }
};

// The part of a 1 x 1 layer's sums that some of its input channels give.
struct Share {
  int first_channel = 0;
  const FeatureMap* start = nullptr;  // Stands in for the bias, and is upsampled on the way.
};

// One thread's piece of a convolution: some output pixels (tiles, for Winograd), some channels.
struct Task {
  const PackedWeights& weights;
  const FeatureMap& in;
  const FeatureMap& out;
  const Epilogue& epilogue;
  const int64_t* chosen;  // Null where every item is computed.
  int64_t begin;
  int64_t end;
  int first_column;
  int end_column;
  bool cold;  // The weights are unlikely to be in this core's cache.
  const Share& share;
  std::span<const float> to_prefetch;  // As far as there is time.

  int64_t Item(int64_t i) const { return chosen != nullptr ? chosen[i] : i; }

  // How many of the items [from, to) follow each other in the map, from the first on.
  int Neighbours(int64_t from, int64_t to) const {
    int64_t i = chosen != nullptr ? from + 1 : to;
    while (i < to && chosen[i] == chosen[i - 1] + 1) ++i;
    return static_cast<int>(i - from);
  }
};

struct Simd {
  int lanes;
  int (*panel_width)(int columns);
  void (*direct)(const Task&);
  void (*winograd)(const Task&);
  void (*depthwise)(const Task&);
  bool (*has_vnni)();
  int (*int8_panel_width)(int columns);
  void (*int8_bytes)(const Task&);
  void (*int8_words)(const Task&);
  void (*attend)(const AttentionShape&, const AttentionHead&, int first_query, int end_query);
  // These take a range of output pixels.
  void (*max_pool)(const FeatureMap& in, const Window&, const FeatureMap& out, int64_t, int64_t);
  void (*upsample)(const FeatureMap& in, const FeatureMap& out, int64_t, int64_t);
  void (*apply)(const FeatureMap& in, const Epilogue&, const FeatureMap& out, int64_t, int64_t);
  void (*any_above)(const FeatureMap& in, float limit, uint8_t* flags, int64_t, int64_t);
};

// Follows Highway's dispatch, and so kernels::cpu::UseInstructionSet.
const Simd& CurrentSimd();

// The calling thread's working memory, valid until its next call.
float* Scratch(int64_t floats);

}  // namespace boxserve::conv
