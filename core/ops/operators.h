#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <tuple>
#include <vector>

#include "core/ops/placement.h"

// The operators that docs/kernels.md describes. Each runs on the device of its first tensor.
namespace boxserve::ops {

using at::Tensor;

Tensor Nms(Placement* placement, const Tensor& boxes, const Tensor& scores, double iou_threshold);

std::vector<Tensor> BatchedNms(Placement* placement, const Tensor& boxes, const Tensor& scores,
                               const std::optional<Tensor>& groups, double iou_threshold,
                               std::optional<double> min_score, int64_t max_kept);

Tensor RoiAlign(Placement* placement, const Tensor& features, const Tensor& rois,
                double spatial_scale, int64_t pooled_height, int64_t pooled_width,
                int64_t sampling_ratio, bool aligned);

std::tuple<Tensor, Tensor> GenerateProposals(Placement* placement, const Tensor& scores,
                                             const Tensor& deltas, const Tensor& im_info,
                                             const Tensor& anchors, double spatial_scale,
                                             int64_t pre_nms_top_n, int64_t post_nms_top_n,
                                             double iou_threshold, double min_size,
                                             bool legacy_plus_one);

Tensor CollectRpnProposals(Placement* placement, at::TensorList rois_then_scores, int64_t max_level,
                           int64_t min_level, int64_t top_n);

std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor> DistributeFpnProposals(
    Placement* placement, const Tensor& rois, int64_t canonical_scale, int64_t canonical_level,
    int64_t max_level, int64_t min_level, bool legacy_plus_one);

std::tuple<Tensor, Tensor> BboxTransform(Placement* placement, const Tensor& rois,
                                         const Tensor& deltas, const Tensor& im_info,
                                         at::ArrayRef<double> weights, bool apply_scale,
                                         bool legacy_plus_one);

std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor, Tensor> BoxWithNmsLimit(
    Placement* placement, const Tensor& scores, const Tensor& boxes, const Tensor& batch_splits,
    double min_score, double iou_threshold, int64_t detections_per_image, bool class_agnostic_boxes,
    bool background_first, bool classes_from_one, bool legacy_plus_one);

Tensor BatchPermutation(Placement* placement, const Tensor& input, const Tensor& indices);

Tensor ResizeNearest(const Tensor& input, double width_scale, double height_scale);

}  // namespace boxserve::ops
