#pragma once

#include <vector>

#include "core/api/detection.h"
#include "core/api/params.h"
#include "core/image/image.h"
#include "core/tracking/appearance.h"
#include "core/tracking/camera_motion.h"

namespace boxserve {

// The most detections of one frame that are tracked, which bounds a tracker's time and memory.
inline constexpr size_t kMostTrackedObjects = 1000;

// What a tracker needs of a frame besides its response, taken while the pixels are still there.
// Frames are observed side by side, and only the tracker has to see them in order.
struct Observation {
  // Those that score too low for the request. They cannot start a track, but can continue one.
  std::vector<Detection> weak;
  bool reports_weak = false;    // The request set no min_score that they would break.
  float least_start_score = 0;  // However low the request's min_score is.
  // Of the response's detections and then of the weak ones, up to kMostTrackedObjects.
  std::vector<Appearance> appearances;
  Thumbnail thumbnail;
};

// `asked`, which are the request's parameters, with a score that finds the weak detections too.
DetectParams WithWeakDetections(const DetectParams& asked, Request request, const ModelSpec& spec);

// Lower than this, most detections are false, unless the model's own default says otherwise.
float LeastStartScore(const ModelSpec& spec);

// Moves the detections that `asked` does not want out of `response`. `image` is the frame, at any
// scale.
Observation Observe(const Image& image, const DetectParams& asked, Response& response);

}  // namespace boxserve
