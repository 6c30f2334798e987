#pragma once

#include "core/families/family.h"

namespace boxserve {

// What a YOLO export takes and gives, found by running it.
struct YoloHead {
  enum class Kind {
    kAnchorFree,   // [batch, 4 + classes + extras, anchors]
    kAnchorBased,  // [batch, anchors, 5 + classes + extras]
    kEndToEnd,     // [batch, rows, 6 + extras]: corners, score and class, with no need of NMS
    kBuiltInNms,   // The same after NMS, padded with zeros
  };

  bool gives_rows() const { return kind == Kind::kEndToEnd || kind == Kind::kBuiltInNms; }

  int extras() const {
    return mask_coefficients + keypoint_count * keypoint_values + (oriented ? 1 : 0);
  }

  Kind kind = Kind::kAnchorFree;
  Scoring scoring = Scoring::kObjectnessTimesClass;
  Size input_size;
  int stride = 0;       // 0 if the size is baked in.
  int fixed_batch = 0;  // 0 if one image can run alone.
  int classes = 0;
  int rows = 0;
  int keypoint_count = 0;
  int keypoint_values = 0;
  int mask_coefficients = 0;
  bool oriented = false;  // The last extra is an angle, and rows hold centres and sizes.
  int channels = 3;       // Of the input. 1 takes grey.
};

// Throws FAILED_PRECONDITION if it is no YOLO that can be served, or `config` conflicts with it.
YoloHead FindYoloHead(const Source& source, const ModelConfig& config, bool named);

}  // namespace boxserve
