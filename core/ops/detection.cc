#include <algorithm>
#include <cmath>

#include "core/ops/call.h"
#include "core/ops/operators.h"
#include "core/ops/yolo.h"

namespace boxserve::ops {
namespace {

using kernels::DType;
using kernels::Table;

// Kernels read these three as they are. Anything else is converted to fp32 first.
at::ScalarType StorageType(const Tensor& tensor) {
  const at::ScalarType type = tensor.scalar_type();
  return type == at::kHalf || type == at::kBFloat16 ? type : at::kFloat;
}

DType KernelType(const Tensor& tensor) {
  if (tensor.scalar_type() == at::kHalf) return DType::kFloat16;
  return tensor.scalar_type() == at::kBFloat16 ? DType::kBFloat16 : DType::kFloat32;
}

// torchvision compares a float IoU with a double threshold. So does a comparison with this float.
float RoundDown(double threshold) {
  const auto nearest = static_cast<float>(threshold);
  return nearest > threshold ? std::nextafter(nearest, -INFINITY) : nearest;
}

// Takes one image's boxes, or a batch's.
Tensors RunNms(Placement* placement, const Tensor& boxes, const Tensor& scores,
               const std::optional<Tensor>& groups, double iou_threshold, float min_score,
               int64_t max_kept) {
  TORCH_CHECK(!std::isnan(iou_threshold), "nms: iou_threshold must be a number, but is NaN");
  const int images = scores.dim() == 2 ? KernelSize(scores.size(0)) : 1;
  const int count = KernelSize(scores.size(-1));
  const kernels::NmsRule rule{RoundDown(iou_threshold), LimitOf(max_kept, count)};
  return Run(Op::kNms, placement, boxes.device(), [&](Call& call) {
    const Tensor dense_boxes = call.Input(boxes);
    const Tensor dense_scores = call.Input(scores);
    const Tensor dense_groups = groups ? call.Input(*groups, at::kInt) : Tensor();
    const Tensor kept = call.Output({int64_t{images} * rule.max_kept}, at::kLong);
    const Tensor counts = call.Output({images}, at::kInt);
    call.Launch(&Table::nms, {.boxes = dense_boxes.const_data_ptr<float>(),
                              .scores = dense_scores.const_data_ptr<float>(),
                              .groups = groups ? dense_groups.const_data_ptr<int32_t>() : nullptr,
                              .images = images,
                              .count = count,
                              .min_score = min_score,
                              .rule = rule,
                              .kept = kept.data_ptr<int64_t>(),
                              .counts = counts.data_ptr<int32_t>()});
    Tensors results;
    for (const int32_t found : ReadCounts(counts)) {
      results.push_back(kept.narrow(0, std::ssize(results) * rule.max_kept, found));
    }
    return results;
  });
}

// The filters of a batch, as the kernel takes them.
struct YoloFilterArrays {
  std::vector<float> min_scores;
  std::vector<kernels::NmsRule> rules;
  std::vector<uint8_t> wanted;          // Empty if every image wants all classes.
  std::vector<float> class_min_scores;  // Empty if no image has any.
  std::vector<uint8_t> agnostic;        // Likewise.
  int max_kept = 0;

  YoloFilterArrays(std::span<const YoloFilter> filters, int classes, int anchors) {
    for (const YoloFilter& filter : filters) {
      if (!filter.wanted_classes.empty()) {
        TORCH_CHECK(std::ssize(filter.wanted_classes) == classes, "yolo_detect: expected ", classes,
                    " class flags, but got ", filter.wanted_classes.size());
        wanted.resize(filters.size() * classes, 1);
        std::ranges::copy(filter.wanted_classes, wanted.data() + rules.size() * classes);
      }
      if (!filter.class_min_scores.empty()) {
        TORCH_CHECK(std::ssize(filter.class_min_scores) == classes, "yolo_detect: expected ",
                    classes, " class thresholds, but got ", filter.class_min_scores.size());
        class_min_scores.resize(filters.size() * classes, -INFINITY);
        std::ranges::copy(filter.class_min_scores,
                          class_min_scores.data() + rules.size() * classes);
      }
      if (filter.agnostic) {
        agnostic.resize(filters.size());
        agnostic[rules.size()] = 1;
      }
      min_scores.push_back(filter.min_score);
      rules.push_back({filter.nms_iou, LimitOf(filter.max_detections,
                                               std::min(anchors, kernels::kMaxYoloCandidates))});
      max_kept = std::max(max_kept, rules.back().max_kept);
    }
  }
};

}  // namespace

Tensor Nms(Placement* placement, const Tensor& boxes, const Tensor& scores, double iou_threshold) {
  TORCH_CHECK(boxes.dim() == 2 && boxes.size(1) == 4 && scores.sizes() == boxes.sizes().slice(0, 1),
              "nms: expected boxes [N, 4] and scores [N], but got ", boxes.sizes(), " and ",
              scores.sizes());
  return RunNms(placement, boxes, scores, std::nullopt, iou_threshold, NAN, 0).front();
}

std::vector<Tensor> BatchedNms(Placement* placement, const Tensor& boxes, const Tensor& scores,
                               const std::optional<Tensor>& groups, double iou_threshold,
                               std::optional<double> min_score, int64_t max_kept) {
  TORCH_CHECK(boxes.dim() == 3 && boxes.size(2) == 4 && scores.sizes() == boxes.sizes().slice(0, 2),
              "batched_nms: expected boxes [B, N, 4] and scores [B, N], but got ", boxes.sizes(),
              " and ", scores.sizes());
  TORCH_CHECK(!groups || (groups->sizes() == scores.sizes() && !groups->is_floating_point()),
              "batched_nms: expected integer groups of shape ", scores.sizes(), ", but got ",
              groups->scalar_type(), groups->sizes());
  return RunNms(placement, boxes, scores, groups, iou_threshold,
                static_cast<float>(min_score.value_or(NAN)), max_kept);
}

Tensor RoiAlign(Placement* placement, const Tensor& features, const Tensor& rois,
                double spatial_scale, int64_t pooled_height, int64_t pooled_width,
                int64_t sampling_ratio, bool aligned) {
  TORCH_CHECK(features.dim() == 4 && features.is_floating_point() && features.size(2) > 0 &&
                  features.size(3) > 0,
              "roi_align: expected floating-point features [N, C, H, W] with at least one cell, "
              "but got ",
              features.scalar_type(), features.sizes());
  TORCH_CHECK(rois.dim() == 2 && (rois.size(1) == 4 || rois.size(1) == 5),
              "roi_align: expected rois [K, 5] or [K, 4], but got ", rois.sizes());
  TORCH_CHECK(pooled_height > 0 && pooled_width > 0,
              "roi_align: the output size must be positive, but is ", pooled_height, " by ",
              pooled_width);
  TORCH_CHECK(sampling_ratio <= kernels::kMaxSamplesPerBinSide,
              "roi_align: sampling_ratio can be at most ", kernels::kMaxSamplesPerBinSide,
              ", but is ", sampling_ratio);
  return Run(Op::kRoiAlign, placement, features.device(),
             [&](Call& call) -> Tensors {
               const at::ScalarType type = StorageType(features);
               const bool channels_last = features.is_contiguous(at::MemoryFormat::ChannelsLast);
               const Tensor map =
                   call.Input(channels_last ? features.permute({0, 2, 3, 1}) : features, type);
               const Tensor boxes = call.Input(rois);
               const Tensor output =
                   call.Output({rois.size(0), features.size(1), pooled_height, pooled_width}, type);
               call.Launch(
                   &Table::roi_align,
                   {.features = map.const_data_ptr(),
                    .dtype = KernelType(map),
                    .channels_last = channels_last,
                    .images = KernelSize(features.size(0)),
                    .channels = KernelSize(features.size(1)),
                    .height = KernelSize(features.size(2)),
                    .width = KernelSize(features.size(3)),
                    .rois = boxes.const_data_ptr<float>(),
                    .count = KernelSize(rois.size(0)),
                    .roi_columns = KernelSize(rois.size(1)),
                    .spatial_scale = static_cast<float>(spatial_scale),
                    .pooled_height = KernelSize(pooled_height),
                    .pooled_width = KernelSize(pooled_width),
                    .sampling_ratio = static_cast<int>(std::max<int64_t>(sampling_ratio, 0)),
                    .aligned = aligned,
                    .output = output.data_ptr()});
               return {output.to(features.scalar_type())};
             })
      .front();
}

void Letterbox(Placement* placement, const Tensor& rgb, const LetterboxWindow& window,
               bool swap_red_blue, const Tensor& input) {
  TORCH_CHECK(
      rgb.dim() == 3 && rgb.size(2) == 3 && rgb.scalar_type() == at::kByte && rgb.numel() > 0,
      "letterbox: expected a uint8 image [h, w, 3], but got ", rgb.scalar_type(), rgb.sizes());
  TORCH_CHECK(input.dim() == 3 && input.size(0) == 3 && input.scalar_type() == StorageType(input),
              "letterbox: expected an fp32, fp16 or bf16 input [3, H, W], but got ",
              input.scalar_type(), input.sizes());
  const Size size = window.size;
  TORCH_CHECK(size.width > 0 && size.height > 0 && window.left >= 0 && window.top >= 0 &&
                  size.width <= input.size(2) - window.left &&
                  size.height <= input.size(1) - window.top,
              "letterbox: a window of ", size.width, " by ", size.height, " at (", window.left,
              ", ", window.top, ") does not lie inside an input of ", input.sizes());
  const bool channels_last = input.permute({1, 2, 0}).is_contiguous();
  const Tensor target = channels_last ? input.permute({1, 2, 0}) : input;
  const Tensors filled =
      RunAnywhere(Op::kLetterbox, placement, input.device(), [&](Call& call) -> Tensors {
        const Tensor pixels = call.Input(rgb, at::kByte);
        const bool in_place = call.device() == target.device() && target.is_contiguous();
        const Tensor output = in_place ? target : call.Output(target.sizes(), target.scalar_type());
        call.Launch(&Table::letterbox, {.rgb = pixels.const_data_ptr<uint8_t>(),
                                        .source_width = KernelSize(rgb.size(1)),
                                        .source_height = KernelSize(rgb.size(0)),
                                        .left = window.left,
                                        .top = window.top,
                                        .window_width = size.width,
                                        .window_height = size.height,
                                        .swap_red_blue = swap_red_blue,
                                        .output = output.data_ptr(),
                                        .dtype = KernelType(output),
                                        .channels_last = channels_last,
                                        .width = KernelSize(input.size(2)),
                                        .height = KernelSize(input.size(1))});
        return {output};
      });
  if (!filled.front().is_same(target)) target.copy_(filled.front());
}

std::vector<Tensor> YoloDetect(Placement* placement, const Tensor& head, const YoloLayout& layout,
                               std::span<const YoloFilter> filters) {
  const int64_t channel_dim = layout.has_objectness ? 2 : 1;
  const int64_t anchor_dim = 3 - channel_dim;
  const int64_t first_extra = (layout.has_objectness ? 5 : 4) + int64_t{layout.classes};
  const int images = KernelSize(std::ssize(filters));
  TORCH_CHECK(head.dim() == 3 && layout.classes > 0 && head.size(0) >= images &&
                  head.size(channel_dim) >= first_extra,
              "yolo_detect: a head of ", head.sizes(), " does not hold ", images, " images with ",
              layout.classes, " classes along dimension ", channel_dim);
  const int anchors = KernelSize(head.size(anchor_dim));
  const int extras = KernelSize(head.size(channel_dim) - first_extra);
  const YoloFilterArrays arrays(filters, layout.classes, anchors);
  const int64_t columns = 6 + extras;
  const int64_t values = int64_t{images} * arrays.max_kept * columns;

  return RunAnywhere(Op::kYoloDetect, placement, head.device(), [&](Call& call) {
    const Tensor source = head.to(call.device(), StorageType(head));
    // The counts follow the rows, so that one copy and one wait fetch both.
    const Tensor packed = call.Output({values + images});
    call.Launch(
        &Table::yolo_detect,
        {.head = source.const_data_ptr(),
         .dtype = KernelType(source),
         .image_stride = source.stride(0),
         .anchor_stride = source.stride(anchor_dim),
         .channel_stride = source.stride(channel_dim),
         .images = images,
         .anchors = anchors,
         .classes = layout.classes,
         .extras = extras,
         .has_objectness = layout.has_objectness,
         .min_scores = call.Upload(arrays.min_scores),
         .rules = call.Upload(arrays.rules),
         .wanted = arrays.wanted.empty() ? nullptr : call.Upload(arrays.wanted),
         .max_kept = arrays.max_kept,
         .rows = packed.data_ptr<float>(),
         .counts = reinterpret_cast<int32_t*>(packed.data_ptr<float>() + values),
         .class_min_scores =
             arrays.class_min_scores.empty() ? nullptr : call.Upload(arrays.class_min_scores),
         .agnostic = arrays.agnostic.empty() ? nullptr : call.Upload(arrays.agnostic)});
    const Tensor host = packed.cpu();
    const Tensor rows = host.narrow(0, 0, values).view({images, arrays.max_kept, columns});
    const auto* counts = reinterpret_cast<const int32_t*>(host.const_data_ptr<float>() + values);
    Tensors results;
    results.reserve(images);
    for (int image = 0; image < images; ++image) {
      results.push_back(rows.select(0, image).narrow(0, 0, counts[image]));
    }
    return results;
  });
}

bool HasTooManyCandidates(const Tensor& image_head, const YoloLayout& layout,
                          const YoloFilter& filter) {
  const Tensor channels = layout.has_objectness ? image_head.t() : image_head;
  if (channels.size(1) <= kernels::kMaxYoloCandidates) return false;
  Tensor scores = channels.narrow(0, layout.has_objectness ? 5 : 4, layout.classes).amax(0);
  if (layout.has_objectness) scores.mul_(channels[4]);
  return scores.gt(filter.min_score).sum().item<int64_t>() > kernels::kMaxYoloCandidates;
}

}  // namespace boxserve::ops
