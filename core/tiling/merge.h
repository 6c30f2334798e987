#pragma once

#include <vector>

#include "core/api/detection.h"
#include "core/tiling/plan.h"

namespace boxserve {

// What was found in one window of a picture, in the window's own pixels.
struct WindowResult {
  Window window;
  std::vector<Detection> detections;
};

// One detection for each object, in the picture's pixels, by falling score. An object that some
// window saw whole keeps that box. One that every window cut is joined from its pieces.
std::vector<Detection> MergeWindows(std::vector<WindowResult> results, Size picture,
                                    int max_detections);

}  // namespace boxserve
