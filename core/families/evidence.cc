#include "core/families/evidence.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <random>

namespace boxserve {

Image ProbePicture(unsigned seed) {
  constexpr Size kSize = {640, 480};
  constexpr int kShapes = 9;
  std::minstd_rand random(seed + 1);
  const auto below = [&](int bound) { return static_cast<int>(random() % bound); };

  Image image = Image::Allocate(kSize);
  for (size_t i = 0; i < image.bytes(); ++i) {
    image.rgb[i] = static_cast<uint8_t>(80 + i * 80 / image.bytes() + below(24));
  }
  for (int shape = 0; shape < kShapes; ++shape) {
    const int half_width = 20 + below(70);
    const int half_height = 20 + below(70);
    const int centre_x = half_width + below(kSize.width - 2 * half_width);
    const int centre_y = half_height + below(kSize.height - 2 * half_height);
    std::array<uint8_t, 3> colour{};
    for (uint8_t& channel : colour) channel = below(70);
    colour.at(shape % 3) += 180;
    for (int y = -half_height; y < half_height; ++y) {
      for (int x = -half_width; x < half_width; ++x) {
        const bool in_ellipse = std::hypot(1.0 * x / half_width, 1.0 * y / half_height) <= 1;
        if (shape % 2 == 1 && !in_ellipse) continue;
        std::ranges::copy(colour, &image.rgb[((centre_y + y) * kSize.width + centre_x + x) * 3]);
      }
    }
  }
  return image;
}

std::optional<double> Deviation(const std::vector<std::vector<float>>& values,
                                const std::vector<std::vector<float>>& reference) {
  constexpr double kDiffers = std::numeric_limits<double>::infinity();
  if (values.size() != reference.size()) return kDiffers;
  std::optional<double> worst;
  for (size_t tensor = 0; tensor < reference.size(); ++tensor) {
    if (values[tensor].size() != reference[tensor].size()) return kDiffers;
    double error = 0;
    double norm = 0;
    for (size_t i = 0; i < reference[tensor].size(); ++i) {
      const double expected = reference[tensor][i];
      error += (values[tensor][i] - expected) * (values[tensor][i] - expected);
      norm += expected * expected;
    }
    if (!std::isfinite(error)) return kDiffers;
    if (norm > 0) worst = std::max(worst.value_or(0), std::sqrt(error / norm));
  }
  return worst;
}

std::optional<double> Deviation(const Evidence& values, const Evidence& reference) {
  return std::max(
      Deviation(values.dense, reference.dense),
      Deviation(std::vector(1, values.best_scores), std::vector(1, reference.best_scores)));
}

}  // namespace boxserve
