#include "core/families/yolo_layout.h"

#include <ATen/TensorOperators.h>

#include <algorithm>
#include <array>

namespace boxserve {
namespace {

using Kind = YoloHead::Kind;

constexpr std::string_view kUndecoded =
    "which are not decoded boxes and scores. If it is a YOLO, it was exported without its decoding "
    "head: export the checkpoint again with `boxserve-models export`.";

[[noreturn]] void RefuseLayout(const YoloHead& head, const c10::IValue& output,
                               std::string_view verdict) {
  RefuseModel("For an image of {} x {} the model returns {}, {}", head.input_size.width,
              head.input_size.height, DescribeShapes(output), verdict);
}

double Share(const at::Tensor& flags) { return flags.to(at::kFloat).mean().item<double>(); }

// How many of the channels, from the first, hold nothing but probabilities.
int LeadingProbabilities(const at::Tensor& channels) {
  const std::vector<float> valid = Values(channels.ge(0).logical_and(channels.le(1)).all(1));
  return static_cast<int>(std::ranges::find(valid, 0.0F) - valid.begin());
}

// Returns whether a dense head's channels add up to a box, scores and extras.
bool CountClasses(const at::Tensor& channels, YoloHead& head) {
  const int objectness = head.kind == Kind::kAnchorBased ? 1 : 0;
  const int width = static_cast<int>(channels.size(0)) - 4 - objectness - head.extras();
  if (width < 1) return false;
  const int scores = LeadingProbabilities(channels.slice(0, 4, 4 + objectness + width));
  if (head.classes > 0) return head.classes == width && scores == objectness + width;

  // With no metadata, whatever follows the probabilities can only be keypoints.
  head.classes = scores - objectness;
  head.keypoint_values = 3;
  head.keypoint_count = (width - head.classes) / 3;
  return head.classes > 0 && head.classes + 3 * head.keypoint_count == width;
}

// How many anchors each cell has, if `anchors` fill the grids of consecutive strides. Otherwise 0.
int AnchorsPerCell(int64_t anchors, Size input) {
  constexpr int kFinest = 4;
  constexpr int kCoarsest = 128;
  for (const int each : {1, 2, 3, 5, 6}) {
    for (int first = kFinest; first <= kCoarsest; first *= 2) {
      int64_t cells = 0;
      for (int stride = first; stride <= kCoarsest; stride *= 2) {
        cells +=
            int64_t{(input.width + stride - 1) / stride} * ((input.height + stride - 1) / stride);
        if (cells * each == anchors) return each;
      }
    }
  }
  return 0;
}

// Decoded centres follow their cells, so each quarter of the input has its share. Offsets within a
// cell, and fractions of the image, all lie in the first.
bool CentresFollowGrid(const at::Tensor& channels, Size input) {
  const at::Tensor left = channels[0].lt(input.width / 2);
  const at::Tensor upper = channels[1].lt(input.height / 2);
  const std::array quarters = {left & upper, left & ~upper, ~left & upper, ~left & ~upper};
  return std::ranges::all_of(quarters, [](const at::Tensor& in) { return Share(in) > 0.1; });
}

// Most boxes are smaller than their distance from the origin, so sizes are seldom above centres.
bool HoldsCorners(const at::Tensor& channels) {
  return Share(channels[2].ge(channels[0]) & channels[3].ge(channels[1])) > 0.95;
}

// Corners in pixels, and then a score and a class id. RT-DETR's rows hold fractions of the image.
bool HoldsDetections(const at::Tensor& rows) {
  const at::Tensor columns = rows.t();
  return columns.slice(0, 0, 4).max().item<float>() > 2 &&
         columns[5].eq(columns[5].round()).all().item<bool>();
}

bool BuiltAsYolov7(const GraphFacts& facts) {
  constexpr std::array kOwnLayers = {"IDetect", "IAuxDetect", "SPPCSPC", "ImplicitA", "MP", "SP"};
  return std::ranges::any_of(kOwnLayers,
                             [&](const char* name) { return facts.classes.contains(name); });
}

bool BuiltAsYolov5(const Source& source) {
  return source.facts.HasClass("C3") || source.facts.HasClass("BottleneckCSP");
}

// With one class, neither YOLOv5 nor YOLOv7 trains the class score. YOLOv5's stays near 1, and is
// multiplied in. YOLOv7's decays to a half, and is ignored.
Scoring ScoringOfOneClass(const Source& source, const at::Tensor& class_scores) {
  if (BuiltAsYolov7(source.facts)) return Scoring::kObjectness;
  const auto lowest = class_scores.min().item<float>();
  const auto highest = class_scores.max().item<float>();
  const bool untrained = highest - lowest < 0.1F && highest < 0.9F;
  if (!untrained || BuiltAsYolov5(source)) return Scoring::kObjectnessTimesClass;
  RefuseModel(
      "The model's one class scores about {:.2f} everywhere, and the file does not show whether "
      "that counts. Put `scoring: objectness` in its YAML for a YOLOv7, or `scoring: "
      "objectness_times_class` for a YOLOv5.",
      highest);
}

// Whether a dense head is known to take RGB from 0 to 1, and to be read as its shape suggests.
// YOLOX, and an anchor-free head that has been transposed, both look like a YOLOv5 with one anchor.
bool IsEvidentlyYolo(const Source& source, const at::Tensor& channels, const YoloHead& head) {
  const int per_cell = AnchorsPerCell(channels.size(1), head.input_size);
  if (head.kind == Kind::kAnchorFree) return per_cell > 0;
  const bool yolov6 = per_cell == 1 && channels[4].eq(1).all().item<bool>();
  return per_cell > 1 || yolov6 || BuiltAsYolov5(source) || BuiltAsYolov7(source.facts);
}

void ReadDenseLayout(const Source& source, bool named, const c10::IValue& output, YoloHead& head) {
  const at::Tensor first = TensorsIn(output)[0][0];
  const bool anchor_free = head.classes > 0 ? first.size(0) == 4 + head.classes + head.extras()
                                            : first.size(0) < first.size(1);
  head.kind = anchor_free ? Kind::kAnchorFree : Kind::kAnchorBased;
  const at::Tensor channels = anchor_free ? first : first.t();
  if (!CountClasses(channels, head)) RefuseLayout(head, output, kUndecoded);
  if (!CentresFollowGrid(channels, head.input_size) || HoldsCorners(channels)) {
    RefuseLayout(head, output,
                 "whose boxes are not the centres and sizes in pixels that a YOLO gives. YOLOX "
                 "and RT-DETR are not served. Export a YOLO with `boxserve-models export`.");
  }
  if (!named && !IsEvidentlyYolo(source, channels, head)) {
    RefuseLayout(head, output,
                 "which a YOLO may give, but so do YOLOX and others that are fed and read in "
                 "other ways, and are not served. If it takes RGB from 0 to 1, and gives each "
                 "box's centre and size, any objectness and then its class scores, put `family: "
                 "yolo` in its YAML.");
  }
}

}  // namespace

void ReadYoloLayout(const Source& source, const ModelConfig& config, bool named,
                    const c10::IValue& output, YoloHead& head) {
  const std::vector<at::Tensor> tensors = TensorsIn(output);
  if (tensors[0].dim() != 3) RefuseLayout(head, output, kUndecoded);
  if (tensors.size() == 2 && tensors[1].dim() == 4) {
    head.mask_coefficients = static_cast<int>(tensors[1].size(1));
  }
  head.keypoint_count = source.metadata.keypoint_count;
  head.keypoint_values = source.metadata.keypoint_values;
  head.classes = static_cast<int>(source.metadata.labels.size());

  const at::Tensor first = tensors[0][0];
  const bool selects = source.facts.calls_nms || source.facts.calls_top_k;
  if (selects && first.size(1) == 6 + head.extras()) {
    head.kind = source.facts.calls_nms ? Kind::kBuiltInNms : Kind::kEndToEnd;
    head.rows = static_cast<int>(first.size(0));
    // After NMS, a grey image leaves no rows to go by.
    if (head.kind == Kind::kEndToEnd && !HoldsDetections(first)) {
      RefuseLayout(head, output,
                   "whose rows are not the corners in pixels, score and class that an end-to-end "
                   "YOLO gives. RT-DETR is not served.");
    }
  } else {
    ReadDenseLayout(source, named, output, head);
  }

  if (config.scoring && head.kind != Kind::kAnchorBased) {
    RefuseModel("This model has no objectness, so `scoring` does not apply. Remove it.");
  }
  if (config.scoring == Scoring::kObjectness && head.classes > 1) {
    RefuseModel("`scoring: objectness` is for models of one class, and this has {}. Remove it.",
                head.classes);
  }
  if (head.kind == Kind::kAnchorBased && head.classes == 1) {
    head.scoring = config.scoring ? *config.scoring : ScoringOfOneClass(source, first.select(1, 5));
  }
}

}  // namespace boxserve
