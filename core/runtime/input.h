#pragma once

#include <optional>
#include <span>
#include <vector>

#include "core/api/detection.h"
#include "core/api/fallback.h"
#include "core/api/params.h"
#include "core/image/image.h"

namespace boxserve {

// One image on its way through a model.
struct Input {
  Image image;    // Already resized, in the families that resize before the queue.
  Size original;  // What boxes are mapped back to.
  Size shape;     // The network's input. Only equal shapes share a batch.
  DetectParams params;

  // The steps that made this image run again.
  std::vector<Fallback> replayed_after;
  // An error on a GPU that looked like the model's own. It was not, if the CPU succeeds.
  std::optional<Fallback> suspected;
};

using Inputs = std::span<Input* const>;
using Detections = std::vector<Detection>;

// What a model found in one input.
struct Found {
  Detections detections;   // By falling score, without labels.
  bool truncated = false;  // A limit on their number, the request's or the model's, was the end.
  std::optional<MaskPrototypes> mask_prototypes;
};

}  // namespace boxserve
