#pragma once

#include <optional>
#include <vector>

#include "core/api/precision.h"
#include "core/image/image.h"

// Checks by value: what is run, what is compared, and how close is close enough.
namespace boxserve {

// Coloured shapes on a textured ground, the same for one seed on every machine.
Image ProbePicture(unsigned seed);

// What a network computed for one picture.
struct Evidence {
  std::vector<std::vector<float>> dense;  // Tensors from before any threshold.
  std::vector<float> best_scores;         // From after the thresholds in a graph that has some.
};

// The largest error in any one tensor, as the norm of the difference over that of the reference.
// It is infinite if shapes differ or a value is not finite, and unset if the reference holds
// nothing but zeros, which would agree with anything broken.
std::optional<double> Deviation(const std::vector<std::vector<float>>& values,
                                const std::vector<std::vector<float>>& reference);

// Over everything that the two hold.
std::optional<double> Deviation(const Evidence& values, const Evidence& reference);

constexpr double Tolerance(Precision precision) {
  return precision == Precision::kFp32 ? 0.002 : precision == Precision::kFp16 ? 0.02 : 0.1;
}

}  // namespace boxserve
