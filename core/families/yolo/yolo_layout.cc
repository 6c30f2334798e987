#include "core/families/yolo/yolo_layout.h"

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

  if (head.oriented) {
    head.classes = width;
    return scores == objectness + width;
  }

  // With no metadata, whatever follows the probabilities can only be keypoints.
  head.classes = scores - objectness;
  head.keypoint_values = 3;
  head.keypoint_count = (width - head.classes) / 3;
  return head.classes > 0 && head.classes + 3 * head.keypoint_count == width;
}

// How many anchors each cell has, if `anchors` fill the grids of consecutive strides. Otherwise 0.
int AnchorsPerCell(int64_t anchors, Size input) {
  constexpr int kFinest = 4;
  constexpr int kCoarsestFirst = 32;
  constexpr int kCoarsest = 128;
  for (const int each : {1, 2, 3, 5, 6}) {
    for (int first = kFinest; first <= kCoarsestFirst; first *= 2) {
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

// Offsets within a cell, and fractions of the image, all lie near the origin.
bool CentresArePixels(const at::Tensor& channels, Size input) {
  return channels[0].mean().item<double>() > input.width / 8.0 &&
         channels[1].mean().item<double>() > input.height / 8.0;
}

// Anchors come in the order of their cells, so each lies near the last. Queries lie anywhere.
bool CentresFollowGrid(const at::Tensor& channels, Size input) {
  return Share(channels[0].diff().abs().lt(input.width / 4)) > 0.8 ||
         Share(channels[1].diff().abs().lt(input.height / 4)) > 0.8;
}

double ShareOfOrderedCorners(const at::Tensor& channels) {
  return Share(channels[2].ge(channels[0]) & channels[3].ge(channels[1]));
}

// On a small input, sizes may all be above their centres too. But they do not rise with them.
bool HoldsCorners(const at::Tensor& channels) {
  const auto correlation = channels.slice(0, 0, 3, 2).corrcoef()[0][1].item<double>();
  return ShareOfOrderedCorners(channels) > 0.95 && correlation > 0.3;
}

// Corners in pixels, and then a score and a class id. RT-DETR's rows hold centres and sizes, in
// fractions of the image. A head that regresses its sides freely may invert some of its boxes.
bool HoldsDetections(const at::Tensor& rows, bool oriented) {
  const at::Tensor columns = rows.t();
  return columns.slice(0, 0, 4).max().item<float>() > 2 &&
         (oriented || ShareOfOrderedCorners(columns) > 0.5) &&
         LeadingProbabilities(columns.slice(0, 4, 5)) == 1 &&
         columns[5].eq(columns[5].round()).all().item<bool>();
}

enum class Lineage { kUnknown, kYolov5, kYolov7, kAnchorFree };

// Heads say more than backbones, whose blocks every generation borrows from the others.
Lineage LineageOf(const GraphFacts& facts) {
  const auto has_any = [&](std::initializer_list<const char*> names) {
    return std::ranges::any_of(names, [&](const char* one) { return facts.classes.contains(one); });
  };
  if (has_any({"IDetect", "IAuxDetect", "IKeypoint", "ImplicitA"})) return Lineage::kYolov7;
  if (has_any({"DFL"}) || facts.modules.contains("ultralytics.nn.modules.head")) {
    return Lineage::kAnchorFree;
  }
  if (has_any({"C3", "BottleneckCSP"})) return Lineage::kYolov5;
  if (has_any({"SPPCSPC", "MP", "SP"})) return Lineage::kYolov7;
  return Lineage::kUnknown;
}

// With one class, neither YOLOv5 nor YOLOv7 trains the class score. YOLOv5's stays near 1, and is
// multiplied in. YOLOv7's decays to a half, and is ignored.
Scoring ScoringOfOneClass(Lineage lineage, const at::Tensor& class_scores) {
  if (lineage == Lineage::kYolov7) return Scoring::kObjectness;
  const bool decayed = (class_scores.gt(0.2) & class_scores.lt(0.9)).all().item<bool>();
  if (!decayed || lineage == Lineage::kYolov5) return Scoring::kObjectnessTimesClass;
  RefuseModel(
      "The model's one class scores about {:.2f} everywhere, and the file does not show whether "
      "that counts. Put `scoring: objectness` in its YAML for a YOLOv7, or `scoring: "
      "objectness_times_class` for a YOLOv5.",
      class_scores.mean().item<float>());
}

// YOLOv6 has no objectness, and writes ones in its place.
bool ObjectnessIsOne(const at::Tensor& channels) { return channels[4].eq(1).all().item<bool>(); }

// Whether a dense head is known to take RGB from 0 to 1, and to be read as its shape suggests.
// YOLOX looks like a YOLOv5 with one anchor, and a transposed YOLOv5 like a YOLOv8 with three.
bool IsEvidentlyYolo(Lineage lineage, const at::Tensor& channels, const YoloHead& head) {
  if (!CentresFollowGrid(channels, head.input_size)) return false;
  const int per_cell = AnchorsPerCell(channels.size(1), head.input_size);
  if (head.kind == Kind::kAnchorFree) return per_cell == 1 || lineage == Lineage::kAnchorFree;
  return per_cell > 1 || ObjectnessIsOne(channels) || lineage != Lineage::kUnknown;
}

// Read the other way round, its first class would be taken for an objectness, or the reverse.
bool IsTransposed(Lineage lineage, const at::Tensor& channels, const YoloHead& head) {
  const int per_cell = AnchorsPerCell(channels.size(1), head.input_size);
  if (head.kind == Kind::kAnchorFree) return per_cell == 3 && lineage != Lineage::kAnchorFree;
  return lineage == Lineage::kAnchorFree && per_cell == 1 && !ObjectnessIsOne(channels);
}

void ReadDenseLayout(Lineage lineage, bool named, const c10::IValue& output, YoloHead& head) {
  const at::Tensor first = TensorsIn(output)[0][0];
  const bool anchor_free = head.classes > 0 ? first.size(0) == 4 + head.classes + head.extras()
                                            : first.size(0) < first.size(1);
  // Labels in the file show whether there is an objectness, by the number of channels.
  const bool channels_are_known = head.classes > 0;
  head.kind = anchor_free ? Kind::kAnchorFree : Kind::kAnchorBased;
  const at::Tensor channels = anchor_free ? first : first.t();
  if (!CountClasses(channels, head)) RefuseLayout(head, output, kUndecoded);
  if (!CentresArePixels(channels, head.input_size) || HoldsCorners(channels)) {
    RefuseLayout(head, output,
                 "whose boxes are not the centres and sizes in pixels that a YOLO gives. Export "
                 "a YOLO with `boxserve-models export`. docs/models.md lists what else is served.");
  }
  if (!channels_are_known && IsTransposed(lineage, channels, head)) {
    RefuseLayout(head, output,
                 "which is a YOLO's output with its last two axes swapped. Export it as its own "
                 "library returns it, or with `boxserve-models export`.");
  }
  if (!named && !IsEvidentlyYolo(lineage, channels, head)) {
    RefuseLayout(head, output,
                 fmt::format("which a YOLO may give, but so do others that are fed in other ways. "
                             "If it takes RGB from 0 to 1, and gives each box's centre and size, "
                             "{} objectness and then its class scores, put `family: yolo` in its "
                             "YAML.{}",
                             anchor_free ? "no" : "an",
                             anchor_free ? "" : " For a YOLOX, put `family: yolox`."));
  }
}

// Values cannot tell: on any one image, an angle may stay between 0 and 1, as a class's score does.
bool IsOriented(const Source& source) {
  if (!source.metadata.task.empty()) return source.metadata.task == "obb";
  return source.facts.predicts_angles || source.facts.HasClass("OBB");
}

void CheckOrientedLayout(const Source& source, const c10::IValue& output, const YoloHead& head) {
  const bool angle_is_last =
      head.gives_rows() || !source.metadata.task.empty() || source.facts.returns_angles_last;
  if (angle_is_last && head.kind != Kind::kAnchorBased && head.extras() == 1) return;
  RefuseLayout(head, output,
               "which holds oriented boxes, but not evidently as Ultralytics' OBB head gives them, "
               "with the angle last. Export the checkpoint with `boxserve-models export`.");
}

// Rows that are padded with zeros have been through thresholds, which requests must know of.
void RefuseUnseenNms(const at::Tensor& rows, const c10::IValue& output, const YoloHead& head) {
  if (head.kind != Kind::kEndToEnd || rows.select(1, 4).ne(0).all().item<bool>()) return;
  RefuseLayout(head, output,
               "which has been through NMS whose thresholds cannot be read. Export it without "
               "`nms=True`, or with `boxserve-models export`.");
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
  head.oriented = IsOriented(source);

  const at::Tensor first = tensors[0][0];
  const Lineage lineage = LineageOf(source.facts);
  const bool selects = source.facts.calls_nms || source.facts.calls_top_k;
  if (selects && first.size(1) == 6 + head.extras()) {
    head.kind = source.facts.calls_nms ? Kind::kBuiltInNms : Kind::kEndToEnd;
    head.rows = static_cast<int>(first.size(0));
    if (head.oriented) RefuseUnseenNms(first, output, head);
    // After NMS, a grey image leaves no rows to go by.
    if (head.kind == Kind::kEndToEnd && !HoldsDetections(first, head.oriented)) {
      RefuseLayout(head, output,
                   "whose rows are not the corners in pixels, score and class that an end-to-end "
                   "YOLO gives. docs/models.md lists what is served.");
    }
  } else {
    ReadDenseLayout(lineage, named, output, head);
  }

  if (head.oriented) CheckOrientedLayout(source, output, head);

  if (config.scoring && head.kind != Kind::kAnchorBased) {
    RefuseModel("This model has no objectness, so `scoring` does not apply. Remove it.");
  }
  if (config.scoring == Scoring::kObjectness && head.classes > 1) {
    RefuseModel("`scoring: objectness` is for models of one class, and this has {}. Remove it.",
                head.classes);
  }
  if (head.kind == Kind::kAnchorBased && head.classes == 1) {
    head.scoring =
        config.scoring ? *config.scoring : ScoringOfOneClass(lineage, first.select(1, 5));
  }
}

}  // namespace boxserve
