#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/api/model_info.h"
#include "core/api/request.h"

namespace boxserve {

// A request's options, checked, and with the model's defaults filled in.
struct DetectParams {
  float min_score = 0;  // The lowest that any class has.
  float nms_iou = 0;
  int max_detections = 1;    // For one pass.
  std::vector<int> classes;  // Sorted. Empty wants all.
  bool with_masks = false;
  std::map<int, float> class_min_scores;
  float other_min_score = 0;  // Of the other classes, if there are any class_min_scores.
  bool agnostic_nms = false;
  std::optional<Size> input_size;  // In place of the model's own. For a shorter side, a square.
  bool with_mask_prototypes = false;

  float MinScoreOf(int class_id) const {
    const auto own = class_min_scores.find(class_id);
    return own != class_min_scores.end() ? own->second : std::max(min_score, other_min_score);
  }

  bool Wants(float score, int class_id) const {
    return score > min_score && score > MinScoreOf(class_id) &&
           (classes.empty() || std::ranges::binary_search(classes, class_id));
  }
};

// Checks a request's options against what the model can honour, and fills in its defaults.
// Throws INVALID_ARGUMENT.
DetectParams ResolveParams(const Request& request, const ModelSpec& spec);

// Throws RESOURCE_EXHAUSTED if the request's size is above both `longest_side` and the model's own.
void LimitInputSize(const DetectParams& params, const ModelSpec& spec, int longest_side);

// The limit on the whole reply, which with tiling may exceed what one pass can give.
int MaxDetectionsOfReply(const Request& request, const ModelSpec& spec);

// The class's name, or its number as text.
std::string LabelOf(int class_id, const ModelSpec& spec);

}  // namespace boxserve
