#pragma once

#include <cstdint>
#include <vector>

#include "kernels/conv/feature_map.h"

namespace boxserve::conv {

// What a layer's input was seen to hold, for each of its channels.
struct InputRange {
  std::vector<float> lowest;
  std::vector<float> highest;
  std::vector<float> mean;  // May be empty.
};

// Owns what a Quantisation views.
struct ChannelScales {
  ChannelScales() = default;

  // Spreads 256 values over each channel's range. Zero is always one of them, for the padding.
  explicit ChannelScales(const InputRange& range);

  void Append(float channel_scale, float channel_zero);
  Quantisation View() const { return {scale.data(), inverse_scale.data(), zero.data()}; }

  std::vector<float> scale;
  std::vector<float> inverse_scale;
  std::vector<float> zero;
};

// A layer in integers: output = multiplier x sum(weight x (byte - zero)) + bias.
//
// Each input channel has a scale of its own. That costs nothing, because it is folded into the
// weights before they are rounded, and it lets maps of very different ranges be concatenated.
struct Int8Layer {
  // `floats` is [outputs, inputs, taps]; `float_bias` may be null.
  Int8Layer(const float* floats, const float* float_bias, int outputs, int taps,
            const InputRange& range);

  ChannelScales input;
  std::vector<int8_t> weights;     // Laid out as the floats were.
  std::vector<float> multipliers;  // For each output.
  std::vector<float> bias;         // Also makes up for what rounding adds to the mean.
};

}  // namespace boxserve::conv
