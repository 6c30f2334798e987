#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "core/api/model_info.h"
#include "core/api/request.h"

namespace boxserve {

// A request's options, checked, and with the model's defaults filled in.
struct DetectParams {
  float min_score = 0;
  float nms_iou = 0;
  int max_detections = 1;    // For one pass.
  std::vector<int> classes;  // Sorted. Empty wants all.
  bool with_masks = false;

  bool Wants(float score, int class_id) const {
    return score > min_score && (classes.empty() || std::ranges::binary_search(classes, class_id));
  }
};

// Checks a request's options against what the model can honour, and fills in its defaults.
// Throws INVALID_ARGUMENT.
DetectParams ResolveParams(const Request& request, const ModelSpec& spec);

// The limit on the whole reply, which with tiling may exceed what one pass can give.
int MaxDetectionsOfReply(const Request& request, const ModelSpec& spec);

// The class's name, or its number as text.
std::string LabelOf(int class_id, const ModelSpec& spec);

}  // namespace boxserve
