#pragma once

#include <array>

#include "core/api/detection.h"
#include "core/image/image.h"

namespace boxserve {

// The colours in a box: for each of a few horizontal bands, histograms of brightness and of two
// colour differences. It takes a microsecond or two, and tells a red coat from a blue one.
class Appearance {
 public:
  Appearance() = default;

  // `box` is in the pixels of `image`, and may overhang it.
  Appearance(const Image& image, const Box& box);

  // The Hellinger distance: 0 for the same colours, 1 for none in common.
  float DistanceTo(const Appearance& other) const;

  // Moves this share of the way to `other`.
  void Blend(const Appearance& other, float share);

 private:
  static constexpr int kBands = 4;
  static constexpr int kBins = 8;

  // The square roots of the bins' shares, so a vector of length 1.
  std::array<float, size_t{kBands} * 3 * kBins> roots_{};
};

}  // namespace boxserve
