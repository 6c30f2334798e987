// The DETRs whose graphs do their own scoring: Ultralytics' RT-DETR, and what the repositories of
// RT-DETR and D-FINE export.
#include "core/families/detr/detr_head.h"

namespace boxserve {
namespace {

std::unique_ptr<Family> MakeScoredDetr(const Source& source, const ModelConfig& config,
                                       DetrHead head, Feeding feeding, const BlankRun& run) {
  if (config.scoring == Scoring::kSoftmax || config.resize == Resize::kShortestEdge) {
    RefuseModel(
        "This RT-DETR scores by sigmoid, and takes stretched images. Remove `scoring` and "
        "`resize` from its YAML.");
  }
  head.queries = static_cast<int>(run.tensors[0].size(1));
  head.selects_queries = true;
  feeding.size = run.size;
  feeding.SetValues(source.metadata, config);
  return MakeDetr(head, feeding, run.batch);
}

bool AreClassIds(const at::Tensor& values) {
  return values.ge(0).logical_and(values.eq(values.round())).all().item<bool>();
}

bool HasOrderedCorners(const at::Tensor& boxes) {
  return boxes.slice(1, 2, 4).ge(boxes.slice(1, 0, 2)).all().item<bool>();
}

std::optional<DetrHead> UltralyticsHeadIn(const BlankRun& run, const Metadata& metadata) {
  if (run.tensors[0].dim() != 3 || run.tensors[0].size(2) < 5) return std::nullopt;
  const at::Tensor rows = OnHost(run.tensors[0][0]);
  if (!AllWithin(rows.slice(1, 0, 5), 0, 1) || HasOrderedCorners(rows)) return std::nullopt;
  // With two classes both forms have six columns, but only today's has class ids, and is sorted.
  if (rows.size(1) == 6 && AreClassIds(rows.select(1, 5)) &&
      AllWithin(rows.select(1, 4).diff(), -1, 0)) {
    return DetrHead{DetrHead::Kind::kRows, 0, static_cast<int>(metadata.labels.size())};
  }
  if (!AllWithin(rows, 0, 1)) return std::nullopt;
  return DetrHead{DetrHead::Kind::kScores, 0, static_cast<int>(rows.size(1)) - 4};
}

bool IsFinishedOutput(const BlankRun& run, const DetrHead& head) {
  if (run.tensors.size() != 3) return false;
  const at::Tensor ids = OnHost(run.tensors.at(head.class_ids_at));
  const at::Tensor boxes = OnHost(run.tensors.at(head.boxes_at));
  const at::Tensor scores = OnHost(run.tensors.at(head.scores_at));
  return scores.dim() == 2 && scores.numel() > 0 && ids.sizes() == scores.sizes() &&
         boxes.sizes().equals({scores.size(0), scores.size(1), 4}) && AreClassIds(ids) &&
         AllWithin(scores, 0, 1) && boxes.max().item<float>() > 2 &&
         AllWithin(boxes, -4 * kNominalSide, 4 * kNominalSide);
}

}  // namespace

std::unique_ptr<Family> RecogniseUltralyticsDetr(Source& source, const ModelConfig& config,
                                                 bool named) {
  const Metadata& metadata = source.metadata;
  if (source.signature.takes != Signature::Takes::kTensor) return nullptr;
  const bool evident =
      metadata.head.starts_with("RTDETR") || source.facts.HasClass("RTDETRDecoder");
  const bool possible = metadata.head.empty() && source.facts.calls_top_k &&
                        !source.facts.calls_nms &&
                        source.signature.gives == Signature::Gives::kTensor;
  if (!evident && !possible) return nullptr;

  BlankRunner runner(source, config);
  const std::optional<BlankRun> tried = runner.AtOwnSize();
  const std::optional<DetrHead> head = tried ? UltralyticsHeadIn(*tried, metadata) : std::nullopt;
  if (!head && !evident && !named) return nullptr;
  const BlankRun& run = runner.Require(tried);
  if (!head || metadata.channels != 3) {
    RefuseModel(
        "Ultralytics' RT-DETR takes RGB, and returns centres and sizes in fractions of the image, "
        "and then scores. This model returns {}, which is not that. Export the checkpoint with "
        "`boxserve-models export`.",
        DescribeShapes(run.output));
  }
  if (!evident && !named && metadata.family != "yolo") {
    RefuseModel(
        "The model returns {}, as Ultralytics' RT-DETR does, but nothing else shows that it is "
        "one. If it takes stretched RGB from 0 to 1, and gives centres and sizes, put `family: "
        "detr` in its YAML.",
        DescribeShapes(run.output));
  }
  return MakeScoredDetr(source, config, *head, {}, run);
}

std::unique_ptr<Family> RecogniseFinishedDetr(Source& source, const ModelConfig& config,
                                              bool named) {
  const std::vector<std::string>& inputs = source.signature.input_names;
  if (source.signature.takes != Signature::Takes::kTwoTensors) return nullptr;
  if (inputs.empty() ? !named : inputs.back() != "orig_target_sizes") return nullptr;

  BlankRunner runner(source, config, SecondInput::kImageSizes);
  const std::optional<BlankRun> tried = runner.AtOwnSize();
  const BlankRun& run = runner.Require(tried);
  const DetrHead head = {.kind = DetrHead::Kind::kFinished,
                         .boxes_at = OutputNamed(source, "boxes").value_or(1),
                         .scores_at = OutputNamed(source, "scores").value_or(2),
                         .class_ids_at = OutputNamed(source, "labels").value_or(0)};
  if (!IsFinishedOutput(run, head)) {
    RefuseModel(
        "A DETR that takes images and their sizes returns labels, boxes in pixels and scores, but "
        "this model returns {}, which is not that.",
        DescribeShapes(run.output));
  }
  if (HasDinoBackbone(source.facts) && !(config.mean && config.deviation)) {
    RefuseModel(
        "The model has a DINOv3 backbone, and does not say how its images are normalised. For "
        "DEIMv2, put `mean: [0.485, 0.456, 0.406]` and `std: [0.229, 0.224, 0.225]` in its YAML.");
  }
  return MakeScoredDetr(
      source, config, head,
      {.filter = Feeding::Filter::kPillow, .second_input = SecondInput::kImageSizes}, run);
}

}  // namespace boxserve
