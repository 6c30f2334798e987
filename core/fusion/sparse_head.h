#pragma once

#include <memory>
#include <span>
#include <vector>

#include "kernels/conv/convolution.h"

namespace boxserve::fusion {

// The anchor-free head of YOLOs from v8 on. It computes the class scores everywhere, and the other
// branches only around the anchors whose score may pass, which in most photos are one in a hundred.
struct SparseHead {
  struct Layer {
    std::shared_ptr<const conv::Convolution> convolution;  // Keeps the size of its input.
    conv::Activation activation = conv::Activation::kNone;
  };
  using Branch = std::vector<Layer>;

  struct Level {
    // For each of the four sides, the logits of its distance being 0, 1, 2... cells. With only four
    // channels, as in YOLO26, they are the distances.
    Branch box;
    Branch scores;
    Branch extras;  // Mask coefficients, keypoints or an angle; may be empty.
  };

  // Dense [batch, rows, anchors], where a column is centre, size, scores and extras.
  struct Result {
    int rows = 0;
    int64_t anchors = 0;
    std::vector<float> values;

    // What an end-to-end model with no extras makes of it: dense [batch, count, 6] of box, score
    // and class, best first. Zeros stand in for what scores under `floor`.
    std::vector<float> Best(int count, float floor) const;
  };

  // Takes one feature map for each level. `floor` is RunContext::score_floor.
  Result Run(std::span<const conv::FeatureMap> features, int image_height, float floor,
             kernels::Threads& threads) const;

  int64_t PackedBytes() const;

  std::vector<Level> levels;
  bool gives_corners = false;  // In place of centre and size.
  int least_anchors = 1;       // The result is padded to as many.
  int keypoint_size = 0;       // 2 or 3 (with visibility); 0 passes the extras on as they are.
  bool oriented = false;  // The one extra is the logit of an angle, by which the sides are turned.
};

}  // namespace boxserve::fusion
