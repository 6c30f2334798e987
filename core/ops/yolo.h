#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/api/size.h"
#include "core/ops/placement.h"

namespace at {
class Tensor;
}

// The two ends of a YOLO, which run on the network's device so that only bytes go to it and only
// final boxes come back.
namespace boxserve::ops {

// Where the resized image lies in the network's input.
struct LetterboxWindow {
  Size size;
  int left = 0;
  int top = 0;
};

// Resizes `rgb` (uint8 [h, w, 3], contiguous) as OpenCV's INTER_LINEAR does, into `window` of
// `input` ([3, H, W] on the same device; planar or channels-last; fp32, fp16 or bf16), divides by
// 255 and fills the rest with 114 / 255.
void Letterbox(Placement* placement, const at::Tensor& rgb, const LetterboxWindow& window,
               bool swap_red_blue, const at::Tensor& input);

struct YoloLayout {
  // False: [batch, 4 + classes + extras, anchors]. True, for classic YOLOv5:
  // [batch, anchors, 5 + classes + extras], where a score is objectness times the class's.
  bool has_objectness = false;
  int classes = 0;
};

struct YoloFilter {
  float min_score = 0;
  float nms_iou = 0;
  int max_detections = 0;
  std::span<const uint8_t> wanted_classes;  // One flag a class; empty wants all.
  std::span<const float> class_min_scores;  // One a class, besides min_score. May be empty.
  bool agnostic = false;                    // NMS ignores the classes.
};

// For each image: takes each anchor's best class, keeps wanted ones above min_score, turns centre
// and size into corners, and runs NMS. Returns a contiguous fp32 CPU tensor for each
// image, with a row [x1, y1, x2, y2, score, class, extras...] for each box, by falling score.
// `head` may have more images than there are `filters`; those are padding, and are skipped.
std::vector<at::Tensor> YoloDetect(Placement* placement, const at::Tensor& head,
                                   const YoloLayout& layout, std::span<const YoloFilter> filters);

// Whether more of one image's anchors pass `filter`'s score than YoloDetect lets into NMS. It costs
// nothing unless the head has that many, as one for 1280 x 1280 pixels does.
bool HasTooManyCandidates(const at::Tensor& image_head, const YoloLayout& layout,
                          const YoloFilter& filter);

}  // namespace boxserve::ops
