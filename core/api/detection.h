#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

// What a model finds. proto/boxserve/v1/detection.proto documents each field.
namespace boxserve {

struct Box {
  float x1 = 0, y1 = 0, x2 = 0, y2 = 0;
};

struct OrientedBox {
  float center_x = 0, center_y = 0, width = 0, height = 0, angle = 0;
};

struct Keypoint {
  float x = 0, y = 0, score = 1;
};

struct Mask {
  int x = 0, y = 0, width = 0, height = 0;
  std::vector<uint32_t> runs;
};

struct Detection {
  Box box;
  float score = 0;
  int class_id = 0;
  std::string label;
  std::vector<Keypoint> keypoints;
  std::optional<Mask> mask;
  std::optional<OrientedBox> oriented_box;
  std::vector<float> mask_coefficients;  // Only for a letterboxed request: see MaskPrototypes.
};

// Planes that cover a YOLO's input. A detection's mask is where their sum, weighted by its
// coefficients, is positive.
struct MaskPrototypes {
  int count = 0, height = 0, width = 0;
  std::vector<float> values;
};

}  // namespace boxserve
