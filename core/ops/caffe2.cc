#include <ATen/ops/cat.h>
#include <ATen/ops/upsample_nearest2d.h>

#include <cmath>
#include <numeric>

#include "core/ops/call.h"
#include "core/ops/operators.h"

namespace boxserve::ops {
namespace {

using kernels::Table;

float SideOffset(bool legacy_plus_one) { return legacy_plus_one ? 1.0F : 0.0F; }

kernels::NmsRule Caffe2Rule(double iou_threshold, int max_kept, bool legacy_plus_one) {
  return {.iou_threshold = static_cast<float>(iou_threshold),
          .max_kept = max_kept,
          .side_offset = SideOffset(legacy_plus_one),
          .empty_iou = INFINITY};
}

int64_t ReadTotal(const Tensor& counts) {
  const std::vector<int32_t> each = ReadCounts(counts);
  return std::accumulate(each.begin(), each.end(), int64_t{0});
}

void CheckRois(const char* op, const Tensor& rois) {
  TORCH_CHECK(rois.dim() == 2 && (rois.size(1) == 4 || rois.size(1) == 5), op,
              ": expected rois [R, 5] or [R, 4], but got ", rois.sizes(),
              ". Rotated boxes are not supported");
}

// Where each image's rows start, and where the last one's end.
std::vector<int32_t> FirstRows(const Tensor& batch_splits, int rows) {
  std::vector<int32_t> first_rows{0};
  bool fits = true;
  for (const int32_t split : ReadCounts(batch_splits.cpu().to(at::kInt).contiguous())) {
    fits = fits && split >= 0 && split <= rows - first_rows.back();
    if (fits) first_rows.push_back(first_rows.back() + split);
  }
  TORCH_CHECK(fits && first_rows.back() == rows,
              "box_with_nms_limit: batch_splits must be counts that add up to the ", rows, " rows");
  return first_rows;
}

}  // namespace

std::tuple<Tensor, Tensor> GenerateProposals(Placement* placement, const Tensor& scores,
                                             const Tensor& deltas, const Tensor& im_info,
                                             const Tensor& anchors, double spatial_scale,
                                             int64_t pre_nms_top_n, int64_t post_nms_top_n,
                                             double iou_threshold, double min_size,
                                             bool legacy_plus_one) {
  TORCH_CHECK(anchors.dim() == 2 && anchors.size(1) == 4,
              "generate_proposals: expected anchors [A, 4], but got ", anchors.sizes(),
              ". Rotated boxes are not supported");
  TORCH_CHECK(scores.dim() == 4 && scores.size(1) == anchors.size(0) &&
                  deltas.sizes().equals(
                      {scores.size(0), scores.size(1) * 4, scores.size(2), scores.size(3)}) &&
                  im_info.sizes().equals({scores.size(0), 3}),
              "generate_proposals: expected scores [N, A, H, W], deltas [N, 4 A, H, W] and im_info "
              "[N, 3] with A = ",
              anchors.size(0), ", but got ", scores.sizes(), ", ", deltas.sizes(), " and ",
              im_info.sizes());
  TORCH_CHECK(spatial_scale > 0, "generate_proposals: spatial_scale must be positive, but is ",
              spatial_scale);
  const int images = KernelSize(scores.size(0));
  const int candidates =
      LimitOf(pre_nms_top_n, KernelSize(scores.size(1) * scores.size(2) * scores.size(3)));
  const int max_kept = LimitOf(post_nms_top_n, candidates);

  const Tensors out =
      Run(Op::kGenerateProposals, placement, scores.device(), [&](Call& call) -> Tensors {
        const Tensors in{call.Input(scores), call.Input(deltas), call.Input(im_info),
                         call.Input(anchors)};
        const Tensor rois = call.Output({int64_t{images} * max_kept, 5});
        const Tensor roi_scores = call.Output({rois.size(0)});
        const Tensor counts = call.Output({images}, at::kInt);
        call.Launch(&Table::generate_proposals,
                    {.scores = in[0].const_data_ptr<float>(),
                     .deltas = in[1].const_data_ptr<float>(),
                     .im_info = in[2].const_data_ptr<float>(),
                     .anchors = in[3].const_data_ptr<float>(),
                     .images = images,
                     .anchors_per_cell = KernelSize(scores.size(1)),
                     .height = KernelSize(scores.size(2)),
                     .width = KernelSize(scores.size(3)),
                     .stride = static_cast<float>(1 / spatial_scale),
                     .min_size = static_cast<float>(min_size),
                     .max_candidates = candidates,
                     .rule = Caffe2Rule(iou_threshold, max_kept, legacy_plus_one),
                     .rois = rois.data_ptr<float>(),
                     .roi_scores = roi_scores.data_ptr<float>(),
                     .counts = counts.data_ptr<int32_t>()});
        const int64_t total = ReadTotal(counts);
        return {rois.narrow(0, 0, total), roi_scores.narrow(0, 0, total)};
      });
  return {out[0], out[1]};
}

Tensor CollectRpnProposals(Placement* placement, at::TensorList rois_then_scores, int64_t max_level,
                           int64_t min_level, int64_t top_n) {
  const size_t levels = rois_then_scores.size() / 2;
  TORCH_CHECK(levels > 0 && std::ssize(rois_then_scores) == 2 * (max_level - min_level + 1),
              "collect_rpn_proposals: expected rois, then scores, for levels ", min_level, " to ",
              max_level, ", but got ", rois_then_scores.size(), " tensors");
  for (size_t level = 0; level < levels; ++level) {
    const Tensor& rois = rois_then_scores[level];
    const Tensor& scores = rois_then_scores[levels + level];
    TORCH_CHECK(scores.dim() == 1 && rois.sizes().equals({scores.size(0), 5}),
                "collect_rpn_proposals: expected rois [R, 5] and scores [R], but got ",
                rois.sizes(), " and ", scores.sizes(), ". Rotated boxes are not supported");
  }
  const c10::Device device = rois_then_scores[0].device();
  const Tensors out = Run(Op::kCollectRpnProposals, placement, device, [&](Call& call) -> Tensors {
    Tensors in;
    for (const Tensor& tensor : rois_then_scores) in.push_back(call.Input(tensor));
    const Tensor rois = at::cat(at::TensorList(in).slice(0, levels));
    const Tensor scores = at::cat(at::TensorList(in).slice(levels));
    const int wanted = LimitOf(top_n, scores.size(0));
    const Tensor best = call.Output({wanted, 5});
    call.Launch(&Table::collect_rpn_proposals, {.rois = rois.const_data_ptr<float>(),
                                                .scores = scores.const_data_ptr<float>(),
                                                .count = KernelSize(scores.size(0)),
                                                .wanted = wanted,
                                                .best = best.data_ptr<float>()});
    return {best};
  });
  return out[0];
}

std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor> DistributeFpnProposals(
    Placement* placement, const Tensor& rois, int64_t canonical_scale, int64_t canonical_level,
    int64_t max_level, int64_t min_level, bool legacy_plus_one) {
  CheckRois("distribute_fpn_proposals", rois);
  TORCH_CHECK(max_level - min_level + 1 == kernels::kFpnLevels,
              "distribute_fpn_proposals: expected four levels, but got ", min_level, " to ",
              max_level);
  TORCH_CHECK(canonical_scale > 0 && std::abs(canonical_level - min_level) <= 64,
              "distribute_fpn_proposals: expected a positive canonical scale at a level near ",
              min_level, ", but got ", canonical_scale, " at ", canonical_level);
  const Tensors out = Run(Op::kDistributeFpnProposals, placement, rois.device(), [&](Call& call) {
    const Tensor dense = call.Input(rois);
    const Tensor by_level = call.Output({rois.size(0), 5});
    const Tensor restore = call.Output({rois.size(0)}, at::kInt);
    const Tensor counts = call.Output({kernels::kFpnLevels + 1}, at::kInt);
    call.Launch(&Table::distribute_fpn_proposals,
                {.rois = dense.const_data_ptr<float>(),
                 .count = KernelSize(rois.size(0)),
                 .roi_columns = KernelSize(rois.size(1)),
                 .canonical_scale = static_cast<float>(canonical_scale),
                 .canonical_level = static_cast<int>(canonical_level - min_level),
                 .side_offset = SideOffset(legacy_plus_one),
                 .by_level = by_level.data_ptr<float>(),
                 .restore = restore.data_ptr<int32_t>(),
                 .counts = counts.data_ptr<int32_t>()});
    const std::vector<int32_t> sizes = ReadCounts(counts);
    TORCH_CHECK(sizes.back() == 0, "distribute_fpn_proposals: ", sizes.back(),
                " of the rois have a negative or NaN area");
    Tensors results;
    int64_t start = 0;
    for (int level = 0; level < kernels::kFpnLevels; start += sizes[level++]) {
      results.push_back(by_level.narrow(0, start, sizes[level]));
    }
    results.push_back(restore);
    return results;
  });
  return {out[0], out[1], out[2], out[3], out[4]};
}

std::tuple<Tensor, Tensor> BboxTransform(Placement* placement, const Tensor& rois,
                                         const Tensor& deltas, const Tensor& im_info,
                                         at::ArrayRef<double> weights, bool apply_scale,
                                         bool legacy_plus_one) {
  CheckRois("bbox_transform", rois);
  TORCH_CHECK(deltas.dim() == 2 && deltas.size(0) == rois.size(0) && deltas.size(1) % 4 == 0 &&
                  im_info.dim() == 2 && im_info.size(1) == 3 && weights.size() == 4,
              "bbox_transform: expected deltas [", rois.size(0),
              ", 4 K], im_info [N, 3] and four weights, but got ", deltas.sizes(), ", ",
              im_info.sizes(), " and ", weights.size());
  const Tensors out = Run(Op::kBboxTransform, placement, rois.device(), [&](Call& call) -> Tensors {
    const Tensors in{call.Input(rois), call.Input(deltas), call.Input(im_info)};
    const Tensor boxes = call.Output(deltas.sizes());
    const Tensor batch_splits = call.Output({im_info.size(0)});
    kernels::BboxTransformArgs args{.rois = in[0].const_data_ptr<float>(),
                                    .deltas = in[1].const_data_ptr<float>(),
                                    .im_info = in[2].const_data_ptr<float>(),
                                    .count = KernelSize(rois.size(0)),
                                    .roi_columns = KernelSize(rois.size(1)),
                                    .classes = KernelSize(deltas.size(1) / 4),
                                    .images = KernelSize(im_info.size(0)),
                                    .apply_scale = apply_scale,
                                    .side_offset = SideOffset(legacy_plus_one),
                                    .boxes = boxes.data_ptr<float>(),
                                    .batch_splits = batch_splits.data_ptr<float>()};
    std::ranges::copy(weights, args.weights);
    call.Launch(&Table::bbox_transform, args);
    return {boxes, batch_splits};
  });
  return {out[0], out[1]};
}

std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor, Tensor> BoxWithNmsLimit(
    Placement* placement, const Tensor& scores, const Tensor& boxes, const Tensor& batch_splits,
    double min_score, double iou_threshold, int64_t detections_per_image, bool class_agnostic_boxes,
    bool background_first, bool classes_from_one, bool legacy_plus_one) {
  TORCH_CHECK(scores.dim() == 2 && scores.size(1) >= 2 && batch_splits.dim() == 1,
              "box_with_nms_limit: expected scores [R, classes + 1] and batch_splits [N], but got ",
              scores.sizes(), " and ", batch_splits.sizes());
  const int rows = KernelSize(scores.size(0));
  const int classes = KernelSize(scores.size(1) - 1);
  const int box_columns = class_agnostic_boxes ? 1 : classes + (background_first ? 1 : 0);
  TORCH_CHECK(boxes.sizes().equals({rows, box_columns * int64_t{4}}),
              "box_with_nms_limit: expected boxes [", rows, ", ", box_columns * int64_t{4},
              "], but got ", boxes.sizes());
  const std::vector<int32_t> first_rows = FirstRows(batch_splits, rows);
  const int images = KernelSize(batch_splits.size(0));
  int max_rows = 0;
  for (int i = 0; i < images; ++i) max_rows = std::max(max_rows, first_rows[i + 1] - first_rows[i]);
  const int max_kept = LimitOf(detections_per_image, KernelSize(int64_t{max_rows} * classes));

  const Tensors out =
      Run(Op::kBoxWithNmsLimit, placement, scores.device(), [&](Call& call) -> Tensors {
        const Tensors in{call.Input(scores), call.Input(boxes)};
        const int64_t capacity = int64_t{images} * max_kept;
        const Tensor kept_scores = call.Output({capacity});
        const Tensor kept_boxes = call.Output({capacity, 4});
        const Tensor kept_classes = call.Output({capacity});
        const Tensor kept_rows = call.Output({capacity}, at::kInt);
        const Tensor class_counts = call.Output({images, classes + 1}, at::kInt);
        const Tensor counts = call.Output({images}, at::kInt);
        call.Launch(&Table::box_with_nms_limit,
                    {.scores = in[0].const_data_ptr<float>(),
                     .boxes = in[1].const_data_ptr<float>(),
                     .first_rows = call.Upload(first_rows),
                     .images = images,
                     .max_rows = max_rows,
                     .classes = classes,
                     .box_columns = box_columns,
                     .first_column = background_first ? 1 : 0,
                     .first_class = classes_from_one ? 1 : 0,
                     .min_score = static_cast<float>(min_score),
                     .rule = Caffe2Rule(iou_threshold, max_kept, legacy_plus_one),
                     .kept_scores = kept_scores.data_ptr<float>(),
                     .kept_boxes = kept_boxes.data_ptr<float>(),
                     .kept_classes = kept_classes.data_ptr<float>(),
                     .kept_rows = kept_rows.data_ptr<int32_t>(),
                     .class_counts = class_counts.data_ptr<int32_t>(),
                     .counts = counts.data_ptr<int32_t>()});
        const int64_t total = ReadTotal(counts);
        return {kept_scores.narrow(0, 0, total),  kept_boxes.narrow(0, 0, total),
                kept_classes.narrow(0, 0, total), counts.to(at::kFloat),
                kept_rows.narrow(0, 0, total),    class_counts};
      });
  return {out[0], out[1], out[2], out[3], out[4], out[5]};
}

Tensor BatchPermutation(Placement* placement, const Tensor& input, const Tensor& indices) {
  TORCH_CHECK(input.dim() > 0 && indices.sizes().equals({input.size(0)}) &&
                  indices.scalar_type() == at::kInt,
              "batch_permutation: expected one int32 index for each row of ", input.sizes(),
              ", but got ", indices.scalar_type(), indices.sizes());
  const Tensors out =
      Run(Op::kBatchPermutation, placement, input.device(), [&](Call& call) -> Tensors {
        const Tensors in{call.Input(input, input.scalar_type()), call.Input(indices, at::kInt)};
        const Tensor output = call.Output(input.sizes(), input.scalar_type());
        const int64_t rows = input.size(0);
        call.Launch(&Table::batch_permutation, {.input = in[0].const_data_ptr(),
                                                .indices = in[1].const_data_ptr<int32_t>(),
                                                .rows = rows,
                                                .row_bytes = static_cast<int64_t>(output.nbytes()) /
                                                             std::max<int64_t>(rows, 1),
                                                .output = output.data_ptr()});
        return {output};
      });
  return out[0];
}

Tensor ResizeNearest(const Tensor& input, double width_scale, double height_scale) {
  TORCH_CHECK(input.dim() == 4 && width_scale > 0 && height_scale > 0,
              "resize_nearest: expected [N, C, H, W] and positive scales, but got ", input.sizes(),
              ", ", width_scale, " and ", height_scale);
  const auto scaled = [&](int dim, double scale) {
    return static_cast<int64_t>(static_cast<float>(input.size(dim)) * static_cast<float>(scale));
  };
  return at::upsample_nearest2d(input, {scaled(2, height_scale), scaled(3, width_scale)},
                                height_scale, width_scale);
}

}  // namespace boxserve::ops
