#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "core/api/precision.h"
#include "core/api/size.h"

namespace boxserve {

enum class Color { kRgb, kBgr };

// The first two are for a YOLO with one class and an objectness, and the others for a DETR's
// logits.
enum class Scoring { kObjectnessTimesClass, kObjectness, kSoftmax, kSigmoid };

// How a DETR's images are sized.
enum class Resize { kShortestEdge, kStretch };

// What a model's YAML gives. docs/models.md documents each key.
struct ModelConfig {
  std::optional<std::string> family;
  std::optional<std::vector<std::string>> labels;
  std::optional<Size> input_size;
  std::optional<int> min_size;
  std::optional<int> max_size;
  std::optional<int> reduce_jpeg_to;
  std::optional<Color> color;
  std::optional<float> min_score;
  std::optional<float> nms_iou;
  std::optional<int> max_detections;
  std::optional<std::vector<std::string>> devices;
  std::optional<Precision> precision;
  std::optional<int> max_batch;
  std::optional<Scoring> scoring;
  std::optional<Resize> resize;
  std::optional<double> scale;
  std::optional<std::array<float, 3>> mean;
  std::optional<std::array<float, 3>> deviation;
};

}  // namespace boxserve
