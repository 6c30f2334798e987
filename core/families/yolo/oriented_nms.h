#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "core/api/detection.h"

namespace boxserve {

struct OrientedCandidate {
  OrientedBox box;
  float score = 0;
  int class_id = 0;
};

// Ultralytics' NMS for oriented boxes. Overlap is probabilistic IoU (arXiv:2106.06072), and a box
// is dropped if that exceeds `iou_threshold` with any better box of its class, even one that was
// itself dropped. A box with no area overlaps nothing. Returns the first `most` that stay of
// `ranked`, which is by falling score. It holds no matrix, so memory is linear.
std::vector<OrientedCandidate> SuppressOriented(std::span<const OrientedCandidate> ranked,
                                                float iou_threshold, size_t most);

}  // namespace boxserve
