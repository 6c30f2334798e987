#include "core/families/probe.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>
#include <random>

namespace boxserve {
namespace {

double MaskArea(const Detection& detection) {
  double area = 0;
  for (size_t run = 1; detection.mask && run < detection.mask->runs.size(); run += 2) {
    area += detection.mask->runs[run];
  }
  return area;
}

bool Alike(const Detection& a, const Detection& b) {
  const auto near = [](float x, float y) { return std::abs(x - y) < 0.1F; };
  const auto same_point = [&](const Keypoint& p, const Keypoint& q) {
    return near(p.x, q.x) && near(p.y, q.y);
  };
  const auto same_turn = [&](const OrientedBox& p, const OrientedBox& q) {
    return near(p.width, q.width) && near(p.height, q.height) &&
           std::abs(p.angle - q.angle) < 1e-3F;
  };
  // A box's edge may cross a whole pixel, and take a row or a column of the mask with it.
  const double outline = 2 + (b.box.x2 - b.box.x1) + (b.box.y2 - b.box.y1);
  return std::abs(a.score - b.score) <= 0.01F * b.score && near(a.box.x1, b.box.x1) &&
         near(a.box.y1, b.box.y1) && near(a.box.x2, b.box.x2) && near(a.box.y2, b.box.y2) &&
         std::ranges::equal(a.keypoints, b.keypoints, same_point) &&
         same_turn(a.oriented_box.value_or(OrientedBox()),
                   b.oriented_box.value_or(OrientedBox())) &&
         std::abs(MaskArea(a) - MaskArea(b)) <= outline;
}

}  // namespace

Image ProbeImageOf(unsigned seed, Size size) {
  constexpr int kShapes = 9;
  std::minstd_rand random(seed + 1);
  const auto below = [&](int bound) { return static_cast<int>(random() % bound); };

  Image image = Image::Allocate(size);
  for (size_t i = 0; i < image.bytes(); ++i) {
    image.rgb[i] = static_cast<uint8_t>(80 + i * 80 / image.bytes() + below(24));
  }
  for (int shape = 0; shape < kShapes; ++shape) {
    const int half_width = 20 + below(70);
    const int half_height = 20 + below(70);
    const int centre_x = half_width + below(size.width - 2 * half_width);
    const int centre_y = half_height + below(size.height - 2 * half_height);
    std::array<uint8_t, 3> colour{};
    for (uint8_t& channel : colour) channel = below(70);
    colour.at(shape % 3) += 180;
    for (int y = -half_height; y < half_height; ++y) {
      for (int x = -half_width; x < half_width; ++x) {
        const bool in_ellipse = std::hypot(1.0 * x / half_width, 1.0 * y / half_height) <= 1;
        if (shape % 2 == 1 && !in_ellipse) continue;
        std::ranges::copy(colour, &image.rgb[((centre_y + y) * size.width + centre_x + x) * 3]);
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
    const double mean = std::reduce(reference[tensor].begin(), reference[tensor].end(), 0.0) /
                        static_cast<double>(reference[tensor].size());
    double error = 0;
    double norm = 0;
    for (size_t i = 0; i < reference[tensor].size(); ++i) {
      const double expected = reference[tensor][i];
      error += (values[tensor][i] - expected) * (values[tensor][i] - expected);
      // A tenth of the mean still counts, or rounding would fail a tensor that is nearly constant.
      norm += (expected - mean) * (expected - mean) + mean * mean / 100;
    }
    if (!std::isfinite(error)) return kDiffers;
    if (norm > 0) worst = std::max(worst.value_or(0), std::sqrt(error / norm));
  }
  return worst;
}

std::optional<double> Deviation(const Sample& values, const Sample& reference) {
  return std::max(
      {Deviation(values.dense, reference.dense), Deviation(values.taps, reference.taps),
       Deviation(std::vector(1, values.best_scores), std::vector(1, reference.best_scores))});
}

double Tolerance(Precision precision) {
  switch (precision) {
    case Precision::kFp32: return 0.0005;
    case Precision::kTf32: return 0.1;  // A GPU may truncate to it, where fp16 is always rounded.
    case Precision::kFp16: return 0.05;
    case Precision::kBf16: return 0.4;
  }
  return 0;
}

bool SameDetections(const std::vector<Detection>& found, const std::vector<Detection>& expected) {
  const auto is_found = [&](const Detection& wanted) {
    return std::ranges::any_of(found, [&](const Detection& one) { return Alike(one, wanted); });
  };
  return found.size() == expected.size() && std::ranges::all_of(expected, is_found);
}

}  // namespace boxserve
