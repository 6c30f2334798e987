#pragma once

#include <optional>
#include <vector>

#include "core/api/detection.h"
#include "core/api/precision.h"
#include "core/image/image.h"

// Checks by value: what is run, what is compared, and how close is close enough.
namespace boxserve {

inline constexpr Size kProbeSize = {640, 480};

// Coloured shapes on a textured ground, the same for one seed on every machine.
Image ProbeImageOf(unsigned seed, Size size);

// What a network computed for one image.
struct Sample {
  std::vector<std::vector<float>> dense;  // Outputs that have passed no threshold.
  std::vector<std::vector<float>> taps;   // From before the thresholds in a graph that has some.
  std::vector<float> best_scores;         // From after them.
};

// The largest error in any one tensor, as the norm of the difference over that of the reference
// about its mean, so that a large bias cannot hide one. It is infinite if shapes differ or a value
// is not finite, and unset if the reference holds nothing but zeros, which would agree with
// anything broken.
std::optional<double> Deviation(const std::vector<std::vector<float>>& values,
                                const std::vector<std::vector<float>>& reference);

// Over everything that the two hold.
std::optional<double> Deviation(const Sample& values, const Sample& reference);

// The largest deviation from the CPU's fp32 that passes. docs/devices.md has the measured ones.
double Tolerance(Precision precision);

// Whether two lists hold the same detections, to within rounding and in any order.
bool SameDetections(const std::vector<Detection>& found, const std::vector<Detection>& expected);

}  // namespace boxserve
