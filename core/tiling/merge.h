#pragma once

#include <vector>

#include "core/api/detection.h"
#include "core/tiling/plan.h"

namespace boxserve {

// What was found in one window of an image, in the window's own pixels.
struct WindowResult {
  Window window;
  std::vector<Detection> detections;
};

struct Merged {
  std::vector<Detection> detections;
  bool truncated = false;  // A limit on their number left some out.
};

// One detection for each object, in the image's pixels, by falling score. An object that some
// window saw whole keeps that box. One that every window cut is joined from its pieces. With
// `across_classes`, windows that disagree on an object's class still make one of it.
Merged MergeWindows(std::vector<WindowResult> results, Size image, int max_detections,
                    bool across_classes = false);

}  // namespace boxserve
