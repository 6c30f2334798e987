#pragma once

#include <optional>
#include <string>

#include "core/api/detection.h"
#include "core/image/image.h"
#include "core/ops/yolo.h"

// How images are sized for a network, and how its coordinates map back. Each rule follows its
// family's own library to the pixel, since one pixel of padding moves every score.
namespace boxserve {

// Ultralytics' letterbox into `limit`. With a `stride` it pads only to a multiple of that.
Size LetterboxShape(Size image, Size limit, int stride);
ops::LetterboxWindow LetterboxPlacement(Size image, Size limit, Size shape);

// Scales the shorter side to `min_size`, unless the longer would pass `max_size`.
struct ShortestEdge {
  int min_size = 800;  // 0 leaves images as they are.
  int max_size = 1333;

  // With a request's own shorter side, if it has one, and the limit on the longer in proportion.
  ShortestEdge At(std::optional<Size> asked) const;

  // These two throw RESOURCE_EXHAUSTED for an image that is too large to be left as it is.
  Size LikeDetectron2(Size image) const;
  Size LikeTransformers(Size image) const;
  int NativeSide() const { return min_size > 0 ? min_size : ShortestEdge().min_size; }
  std::string Describe() const;
};

// From a network's input to the original image, which lies in `window` there. Results are
// clipped.
struct Mapping {
  ops::LetterboxWindow window;
  Size original;

  float X(float x) const;
  float Y(float y) const;
  Box operator()(const float* corners) const;
};

}  // namespace boxserve
