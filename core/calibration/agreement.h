#pragma once

#include <vector>

#include "core/api/detection.h"

// How near one precision's detections are to another's.
namespace boxserve {

struct BoxAgreement {
  static constexpr float kLeastScore = 0.35F;
  static constexpr float kLeastIou = 0.9F;

  // Counts the boxes of `expected` that score over kLeastScore, and those of them that `found` has
  // too, in the same class and with kLeastIou.
  void Add(const std::vector<Detection>& expected, const std::vector<Detection>& found);

  int boxes = 0;
  int kept = 0;
};

// The sum, over `expected`, of how far the nearest of `found` has moved in place and in score. Each
// adds a square, so that the harm of several layers adds up, and at most 1. Classes do not
// count, since the least change can swap two that score alike.
double Displacement(const std::vector<Detection>& expected, const std::vector<Detection>& found);

}  // namespace boxserve
