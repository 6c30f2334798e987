#pragma once

#include <array>
#include <cmath>
#include <string>
#include <vector>

namespace boxserve {

// Knows a layer by its weights, since its place in the graph may differ between releases.
struct LayerKey {
  // To within the rounding of folding a batch norm on another CPU.
  bool Matches(const LayerKey& other) const {
    const double tolerance = 1e-5 * norm;
    return shape == other.shape && std::abs(norm - other.norm) <= tolerance &&
           std::abs(projection - other.projection) <= tolerance;
  }

  std::array<int, 4> shape{};  // Outputs, inputs, height, width.
  double norm = 0;
  double projection = 0;  // Onto a fixed vector of length 1.
};

// What a layer's input holds, for each of its channels.
struct CalibratedLayer {
  LayerKey key;
  std::vector<float> lowest;
  std::vector<float> highest;
  std::vector<float> mean;  // May be empty.
};

// The layers of one model that run in int8. Any other keeps fp32.
using Calibration = std::vector<CalibratedLayer>;

}  // namespace boxserve
