// The parts of Convolution that prepare a layer in int8.
#include <algorithm>
#include <bit>
#include <cstring>

#include "kernels/conv/convolution.h"

namespace boxserve::conv {
namespace {

// Each run of taps is padded with zeros to whole groups of 32 bits.
template <typename Weight>
void PackGroups(const ConvolutionShape& shape, const Int8Layer& layer, PackedWeights& packed) {
  constexpr int kInGroup = sizeof(int32_t) / sizeof(Weight);
  const int taps = shape.window.taps();
  const int run_taps = TapsInRun(shape.window);
  const int64_t run_length = RoundUp(run_taps * shape.in_channels, kInGroup);
  packed.depth = static_cast<int>(taps / run_taps * run_length / kInGroup);
  float* const values = packed.values.Zeroed(int64_t{packed.depth} * packed.columns);
  float* const offsets = packed.offsets.Zeroed(packed.columns);

  std::vector<Weight> filter(int64_t{packed.depth} * kInGroup);
  const int8_t* from = layer.weights.data();
  for (int output = 0; output < shape.out_channels; ++output) {
    int32_t offset = 0;
    for (int input = 0; input < shape.in_channels; ++input) {
      for (int tap = 0; tap < taps; ++tap, ++from) {
        filter[tap / run_taps * run_length + tap % run_taps * shape.in_channels + input] =
            Weight{*from};
        offset -= *from * packed.zero_pixel[input];
      }
    }
    offsets[output] = std::bit_cast<float>(offset);
    const int first = output / packed.panel * packed.panel;
    const int width = std::min(packed.panel, packed.columns - first);
    float* const column = values + int64_t{first} * packed.depth + (output - first);
    for (int64_t group = 0; group < packed.depth; ++group) {
      std::memcpy(column + group * width, &filter[group * kInGroup], sizeof(int32_t));
    }
  }
}

}  // namespace

std::optional<Algorithm> Convolution::ChooseInt8(const ConvolutionShape& shape) {
  constexpr int64_t kMostTerms = INT32_MAX / (UINT8_MAX * INT8_MAX);
  const int64_t terms = int64_t{shape.in_channels} * shape.window.taps();
  if (shape.groups != 1 || terms > kMostTerms) return std::nullopt;
  if (HasVnni()) return Algorithm::kInt8Bytes;
  // Words are multiplied at twice the rate of floats at best, and at stride 1 Winograd saves more.
  if (Choose(shape) == Algorithm::kWinograd && shape.window.x.stride == 1) return std::nullopt;
  return Algorithm::kInt8Words;
}

Convolution::Convolution(const ConvolutionShape& shape, const Int8Layer& layer, Algorithm algorithm)
    : shape_(shape), algorithm_(algorithm), simd_(CurrentSimd()) {
  weights_.window = shape.window;
  weights_.columns = static_cast<int>(RoundUp(shape.out_channels, simd_.lanes));
  weights_.panel = std::min(weights_.columns, simd_.int8_panel_width(weights_.columns));
  std::ranges::copy(layer.multipliers, weights_.multipliers.Zeroed(weights_.columns));
  std::ranges::copy(layer.bias, weights_.bias.Zeroed(weights_.columns));
  weights_.zero_pixel.assign(layer.input.zero.begin(), layer.input.zero.end());
  const int pixels = shape.in_channels < simd_.lanes ? simd_.lanes : 1;
  for (int i = 0; i < pixels * shape.in_channels; ++i) {
    const int channel = i % shape.in_channels;
    weights_.repeated_input.Append(layer.input.scale[channel], layer.input.zero[channel]);
  }
  if (algorithm == Algorithm::kInt8Bytes) {
    PackGroups<int8_t>(shape, layer, weights_);
  } else {
    PackGroups<int16_t>(shape, layer, weights_);
  }
}

}  // namespace boxserve::conv
