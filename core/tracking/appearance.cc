#include "core/tracking/appearance.h"

#include <algorithm>
#include <cmath>

namespace boxserve {
namespace {

constexpr int kSampleColumns = 6;
constexpr int kSampleRowsOfBand = 5;
// The sides of a box are mostly background.
constexpr float kSampledWidth = 0.5F;
constexpr float kSampledHeight = 0.9F;
// Most things are dull, so the bins of colour are spent near grey.
constexpr float kStrongColor = 40;

// The pixel in the middle of step `index` of `count`, across `share` of a side of the box.
int SamplePosition(float from, float to, float share, int index, int count, int limit) {
  const float along = 0.5F + share * ((index + 0.5F) / count - 0.5F);
  const float position = from + (to - from) * along;
  return position > 0 ? static_cast<int>(std::min<float>(position, limit - 1)) : 0;
}

// Splits a sample between the two nearest bins, so that a slight change of light moves little.
void AddToBins(float* bins, int count, float fraction) {
  const float position = fraction * (count - 1);
  const int lower = std::min(static_cast<int>(position), count - 2);
  bins[lower] += lower + 1 - position;
  bins[lower + 1] += position - lower;
}

float ColorFraction(float difference) {
  return 0.5F + 0.5F * difference / (std::abs(difference) + kStrongColor);
}

}  // namespace

Appearance::Appearance(const Image& image, const Box& box) {
  constexpr int kRows = kBands * kSampleRowsOfBand;
  const auto [width, height] = image.size;
  std::array<int, kSampleColumns> columns{};
  for (int i = 0; i < kSampleColumns; ++i) {
    columns[i] = SamplePosition(box.x1, box.x2, kSampledWidth, i, kSampleColumns, width);
  }
  // Gathered first, so that the cache misses overlap.
  std::array<std::array<float, 3>, size_t{kRows} * kSampleColumns> samples;
  for (int row = 0; row < kRows; ++row) {
    const int64_t y = SamplePosition(box.y1, box.y2, kSampledHeight, row, kRows, height);
    for (int i = 0; i < kSampleColumns; ++i) {
      std::copy_n(image.rgb.get() + (y * width + columns[i]) * 3, 3,
                  samples[row * kSampleColumns + i].begin());
    }
  }
  for (size_t i = 0; i < samples.size(); ++i) {
    const auto [red, green, blue] = samples[i];
    const float brightness = 0.3F * red + 0.59F * green + 0.11F * blue;
    float* band = &roots_[i / (samples.size() / kBands) * 3 * kBins];
    AddToBins(band, kBins, std::sqrt(brightness / 256));
    AddToBins(band + kBins, kBins, ColorFraction(red - brightness));
    AddToBins(band + 2 * kBins, kBins, ColorFraction(blue - brightness));
  }
  for (float& bin : roots_) bin = std::sqrt(bin / (3 * samples.size()));
}

float Appearance::DistanceTo(const Appearance& other) const {
  std::array<float, kBins> sums{};  // Side by side, since floats cannot be summed out of order.
  for (size_t i = 0; i < roots_.size(); i += kBins) {
    for (int k = 0; k < kBins; ++k) sums[k] += roots_[i + k] * other.roots_[i + k];
  }
  float in_common = 0;
  for (const float sum : sums) in_common += sum;
  return std::sqrt(std::max(0.0F, 1 - in_common));
}

void Appearance::Blend(const Appearance& other, float share) {
  for (size_t i = 0; i < roots_.size(); ++i) {
    roots_[i] =
        std::sqrt((1 - share) * roots_[i] * roots_[i] + share * other.roots_[i] * other.roots_[i]);
  }
}

}  // namespace boxserve
