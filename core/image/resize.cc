#include "core/image/resize.h"

#include <algorithm>
#include <cmath>
#include <vector>

namespace boxserve {
namespace {

// Pillow's fixed point. The weights are never negative and sum to about one, so 32 bits suffice.
constexpr int kFractionBits = 22;
constexpr int32_t kHalf = 1 << (kFractionBits - 1);

uint8_t ToByte(int32_t sum) { return std::min(sum >> kFractionBits, 255); }

// A triangle filter along one axis: which input samples make each output sample, and how much.
class Filter {
 public:
  struct Taps {
    int first = 0;
    int count = 0;
    size_t weights_offset = 0;
  };

  Filter(int from, int to) : taps_(to) {
    const double scale = static_cast<double>(from) / to;
    const double radius = std::max(scale, 1.0);
    const double slope = 1 / radius;
    for (int i = 0; i < to; ++i) {
      const double center = (i + 0.5) * scale;
      const int first = std::max(static_cast<int>(std::floor(center - radius + 0.5)), 0);
      const int end = std::min(static_cast<int>(std::floor(center + radius + 0.5)), from);
      const auto height = [&](int at) {
        return std::max(1 - std::abs((at - center + 0.5) * slope), 0.0);
      };
      double total = 0;
      for (int at = first; at < end; ++at) total += height(at);
      taps_[i] = {first, end - first, weights_.size()};
      for (int at = first; at < end; ++at) {
        weights_.push_back(
            static_cast<int32_t>(std::floor(0.5 + height(at) / total * (1 << kFractionBits))));
      }
    }
  }

  const Taps& taps(int i) const { return taps_[i]; }
  const int32_t* weights(const Taps& taps) const { return &weights_[taps.weights_offset]; }

 private:
  std::vector<Taps> taps_;
  std::vector<int32_t> weights_;
};

Image ResizeWidth(const Image& image, int width) {
  if (width == image.size.width) return image;
  const Filter filter(image.size.width, width);
  Image resized = Image::Allocate({width, image.size.height});
  uint8_t* to = resized.rgb.get();
  for (int64_t y = 0; y < image.size.height; ++y) {
    const uint8_t* row = image.rgb.get() + y * image.size.width * 3;
    for (int x = 0; x < width; ++x) {
      const Filter::Taps& taps = filter.taps(x);
      const int32_t* weights = filter.weights(taps);
      const uint8_t* from = row + taps.first * 3;
      int32_t red = kHalf, green = kHalf, blue = kHalf;
      for (int i = 0; i < taps.count; ++i, from += 3) {
        red += from[0] * weights[i];
        green += from[1] * weights[i];
        blue += from[2] * weights[i];
      }
      *to++ = ToByte(red);
      *to++ = ToByte(green);
      *to++ = ToByte(blue);
    }
  }
  return resized;
}

// Adds up whole rows, which the compiler vectorises.
Image ResizeHeight(const Image& image, int height) {
  if (height == image.size.height) return image;
  const Filter filter(image.size.height, height);
  Image resized = Image::Allocate({image.size.width, height});
  const size_t row_bytes = size_t{3} * image.size.width;
  std::vector<int32_t> sums(row_bytes);
  for (int y = 0; y < height; ++y) {
    const Filter::Taps& taps = filter.taps(y);
    std::ranges::fill(sums, kHalf);
    for (int i = 0; i < taps.count; ++i) {
      const uint8_t* from = image.rgb.get() + (taps.first + i) * row_bytes;
      const int32_t weight = filter.weights(taps)[i];
      for (size_t x = 0; x < row_bytes; ++x) sums[x] += from[x] * weight;
    }
    std::ranges::transform(sums, resized.rgb.get() + y * row_bytes, ToByte);
  }
  return resized;
}

}  // namespace

Image ResizeLikePillow(const Image& image, Size size) {
  // Each pass rounds to bytes, so their order matters. Pillow swaps it for very tall images.
  if (image.size.height > int64_t{100} * image.size.width && size.height < image.size.height) {
    return ResizeWidth(ResizeHeight(image, size.height), size.width);
  }
  return ResizeHeight(ResizeWidth(image, size.width), size.height);
}

}  // namespace boxserve
