#pragma once

#include <cstdint>
#include <span>

#include "kernels/conv/feature_map.h"
#include "kernels/threads.h"

namespace boxserve::conv {

// A view with a row for each token.
struct Tokens {
  const float* data = nullptr;
  int64_t row_stride = 0;
  int64_t column_stride = 0;

  float At(int64_t row, int64_t column) const {
    return data[row * row_stride + column * column_stride];
  }
};

struct AttentionHead {
  Tokens queries;  // [queries, depth]
  Tokens keys;     // [keys, depth]
  Tokens values;   // [keys, width]
  float* out;      // [queries, width]
  int64_t out_row_stride;
};

// None may be zero.
struct AttentionShape {
  int queries = 0;
  int keys = 0;
  int depth = 0;
  int width = 0;
  float scale = 1;
};

// out = softmax(scale x queries x keys^T) x values. The scores of a few queries at a time are kept
// in cache, and never all exist at once.
void Attend(const AttentionShape& shape, std::span<const AttentionHead> heads,
            kernels::Threads& threads);

// Attention among the pixels of an image, as in YOLO11. A pixel's channels are, for one head after
// another, its query, key and value.
struct PixelAttention {
  int depth = 0;
  int width = 0;
  float scale = 1;

  int channels_of_head() const { return 2 * depth + width; }
  int Heads(int in_channels) const { return in_channels / channels_of_head(); }
};

// Both maps hold floats, and `out` has `width` channels for each head.
void AttendPixels(const FeatureMap& in, const PixelAttention& attention, const FeatureMap& out,
                  kernels::Threads& threads);

}  // namespace boxserve::conv
