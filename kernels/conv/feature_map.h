#pragma once

#include <compare>
#include <cstdint>

// Layers of convolutional networks for the CPU. Every value is summed in one fixed order,
// so a result depends neither on the number of threads nor on the other images of its batch.
namespace boxserve::conv {

constexpr int64_t CeilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t RoundUp(int64_t a, int64_t multiple) { return CeilDiv(a, multiple) * multiple; }

struct Extent {
  int batch = 0;
  int height = 0;
  int width = 0;

  int64_t pixels() const { return int64_t{batch} * height * width; }
  int64_t Index(int image, int y, int x) const { return (int64_t{image} * height + y) * width + x; }
  bool Contains(int y, int x) const { return y >= 0 && y < height && x >= 0 && x < width; }
  bool operator==(const Extent&) const = default;
};

struct Position {
  int image = 0;
  int y = 0;
  int x = 0;

  static Position Of(int64_t index, const Extent& extent) {
    const int64_t row = index / extent.width;
    return {static_cast<int>(row / extent.height), static_cast<int>(row % extent.height),
            static_cast<int>(index % extent.width)};
  }

  void Advance(const Extent& extent) {
    if (++x < extent.width) return;
    x = 0;
    if (++y < extent.height) return;
    y = 0;
    ++image;
  }
};

// How bytes stand for numbers, with an entry for each channel: value = (byte - zero) x scale.
struct Quantisation {
  const float* scale = nullptr;
  const float* inverse_scale = nullptr;
  const float* zero = nullptr;

  Quantisation From(int channel) const {
    return {scale + channel, inverse_scale + channel, zero + channel};
  }
};

// A view of channels-last memory. A stride above `channels` makes it a slice of a wider map, which
// is how splits and concatenations come for free.
struct FeatureMap {
  float* data = nullptr;
  Extent extent;
  int channels = 0;
  int64_t stride = 0;  // Elements from one pixel to the next.

  // In place of `data`, between layers that run in int8.
  uint8_t* bytes = nullptr;
  Quantisation quantisation;

  bool has_memory() const { return data != nullptr || bytes != nullptr; }
  float* Pixel(int64_t index) const { return data + index * stride; }
  uint8_t* Bytes(int64_t index) const { return bytes + index * stride; }

  FeatureMap Slice(int first, int count) const {
    if (bytes == nullptr) return {data + first, extent, count, stride};
    return {nullptr, extent, count, stride, bytes + first, quantisation.From(first)};
  }
};

// One axis of a sliding window.
struct Axis {
  int size = 1;
  int stride = 1;
  int padding = 0;
  int dilation = 1;

  // Zero if the window does not fit.
  int Outputs(int inputs) const {
    const int room = inputs + 2 * padding - dilation * (size - 1) - 1;
    return room < 0 ? 0 : room / stride + 1;
  }
  int Input(int output, int tap) const { return output * stride - padding + tap * dilation; }
  auto operator<=>(const Axis&) const = default;
};

struct Window {
  Axis y;
  Axis x;

  int taps() const { return y.size * x.size; }
  Extent Output(const Extent& in) const {
    return {in.batch, y.Outputs(in.height), x.Outputs(in.width)};
  }
  auto operator<=>(const Window&) const = default;
};

// kLeakyRelu has the slope that YOLOs use, a tenth.
enum class Activation { kNone, kRelu, kSilu, kRelu6, kLeakyRelu, kHardSwish, kSigmoid };

// What follows a layer's sums while they are in cache: activation, residual, then ReLU.
struct Epilogue {
  Activation activation = Activation::kNone;
  FeatureMap residual;  // None if it has no memory.
  bool final_relu = false;
};

}  // namespace boxserve::conv
