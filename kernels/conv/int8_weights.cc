#include "kernels/conv/int8_weights.h"

#include <algorithm>
#include <cmath>

namespace boxserve::conv {
namespace {

// For a channel or a filter of nothing but zeros, whose scale must still have an inverse.
constexpr float kLeastSpan = 1e-12F;

}  // namespace

ChannelScales::ChannelScales(const InputRange& range) {
  for (size_t c = 0; c < range.lowest.size(); ++c) {
    const float lowest = std::min(range.lowest[c], 0.0F);
    const float step = std::max(std::max(range.highest[c], 0.0F) - lowest, kLeastSpan) / UINT8_MAX;
    Append(step, std::nearbyint(-lowest / step));
  }
}

void ChannelScales::Append(float channel_scale, float channel_zero) {
  scale.push_back(channel_scale);
  inverse_scale.push_back(1 / channel_scale);
  zero.push_back(channel_zero);
}

Int8Layer::Int8Layer(const float* floats, const float* float_bias, int outputs, int taps,
                     const InputRange& range)
    : input(range) {
  const int64_t depth = std::ssize(input.scale) * taps;
  weights.resize(outputs * depth);
  std::vector<float> scaled(depth);
  for (int output = 0; output < outputs; ++output) {
    float largest = kLeastSpan;
    for (int64_t i = 0; i < depth; ++i) {
      scaled[i] = floats[output * depth + i] * input.scale[i / taps];
      largest = std::max(largest, std::abs(scaled[i]));
    }
    const float step = largest / INT8_MAX;
    double lost = 0;
    for (int64_t channel = 0; channel < depth / taps; ++channel) {
      // Neighbouring pixels are much alike, so each tap makes up for the rounding of the last.
      float owed = 0;
      for (int64_t i = channel * taps; i < (channel + 1) * taps; ++i) {
        const float rounded = std::clamp(std::rint((scaled[i] + owed) / step), -127.0F, 127.0F);
        weights[output * depth + i] = static_cast<int8_t>(rounded);
        owed += scaled[i] - rounded * step;
      }
      if (!range.mean.empty()) lost += owed * range.mean[channel] * input.inverse_scale[channel];
    }
    multipliers.push_back(step);
    bias.push_back(static_cast<float>((float_bias != nullptr ? float_bias[output] : 0) + lost));
  }
}

}  // namespace boxserve::conv
