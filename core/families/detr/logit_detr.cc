// The DETRs that return logits and boxes. They share their shapes, but not how they are fed and
// scored, so that has to come from what the file was built from, its metadata or its YAML.
#include "core/families/detr/detr_head.h"

namespace boxserve {
namespace {

constexpr std::array<float, 3> kImageNetMean = {0.485F, 0.456F, 0.406F};
constexpr std::array<float, 3> kImageNetDeviation = {0.229F, 0.224F, 0.225F};

// What a line of DETRs is usually trained with.
struct DetrHabits {
  Scoring scoring = Scoring::kSoftmax;
  Resize resize = Resize::kShortestEdge;
  bool normalises = true;
  Feeding::Filter filter = Feeding::Filter::kPillow;
  bool has_usual_size = true;
};

constexpr DetrHabits kPlainDetr;
constexpr DetrHabits kConditionalDetr = {.scoring = Scoring::kSigmoid};
constexpr DetrHabits kRtDetr = {Scoring::kSigmoid, Resize::kStretch, /*normalises=*/false};
constexpr DetrHabits kLwDetr = {
    .scoring = Scoring::kSigmoid, .resize = Resize::kStretch, .has_usual_size = false};
constexpr DetrHabits kRfDetr = {.scoring = Scoring::kSigmoid,
                                .resize = Resize::kStretch,
                                .filter = Feeding::Filter::kPyTorch,
                                .has_usual_size = false};

// By the start of a class's name. The later lines borrow layers from the earlier, so they go first.
constexpr auto kDetrClasses = std::to_array<std::pair<std::string_view, DetrHabits>>({
    {"RfDetr", kRfDetr},
    {"RFDETR", kRfDetr},
    {"LWDETR", kRfDetr},  // RF-DETR's own class has kept this name.
    {"LwDetr", kLwDetr},
    {"RTDetr", kRtDetr},
    {"RTDETR", kRtDetr},
    {"DFine", kRtDetr},
    {"DFINE", kRtDetr},
    {"ConditionalDetr", kConditionalDetr},
    {"ConditionalDETR", kConditionalDetr},
    {"DeformableDetr", kConditionalDetr},
    {"DeformableDETR", kConditionalDetr},
    {"DabDetr", kConditionalDetr},
    {"DABDETR", kConditionalDetr},
    {"DetrForObjectDetection", kPlainDetr},
    {"TableTransformerForObject", kPlainDetr},
});

// For a format that keeps no classes, by the names of weights. Here too the later lines go first.
constexpr auto kDetrWeights = std::to_array<std::pair<std::string_view, DetrHabits>>({
    {"enc_score_head.", kRtDetr},
    {"enc_out_class_embed.", kLwDetr},
    {"decoder.query_scale.", kConditionalDetr},
    {"encoder.layers.0.self_attn.sampling_offsets.", kConditionalDetr},
});

bool HasRfDetrNames(const Source& source) {
  return OutputNamed(source, "dets") && OutputNamed(source, "labels");
}

std::optional<DetrHabits> KnownHabits(const Source& source) {
  if (HasRfDetrNames(source)) return kRfDetr;
  for (const auto& [class_start, habits] : kDetrClasses) {
    if (source.facts.HasClass(class_start)) return habits;
  }
  if (HasDinoBackbone(source.facts)) return std::nullopt;
  // RF-DETR is LW-DETR on DINOv2's layers.
  if (source.facts.HasWeight("enc_out_class_embed.") && source.facts.HasWeight(".layer_scale1.")) {
    return kRfDetr;
  }
  for (const auto& [part, habits] : kDetrWeights) {
    if (source.facts.HasWeight(part)) return habits;
  }
  return std::nullopt;
}

// With three classes and "nothing", logits have the shape of boxes, so names go first.
std::optional<DetrHead> LogitHeadIn(const Source& source, const BlankRun& run) {
  const auto either = [&](const char* name, const char* other, size_t usual) {
    return OutputNamed(source, name).value_or(OutputNamed(source, other).value_or(usual));
  };
  DetrHead head = {.selects_queries = source.facts.calls_top_k,
                   .boxes_at = either("pred_boxes", "dets", 1),
                   .scores_at = either("logits", "pred_logits", 0)};
  if (HasRfDetrNames(source)) head.scores_at = *OutputNamed(source, "labels");
  head.class_ids_at = head.scores_at;
  if (head.boxes_at == head.scores_at) return std::nullopt;
  if (std::max(head.boxes_at, head.scores_at) >= run.tensors.size()) return std::nullopt;
  const at::Tensor& logits = run.tensors[head.scores_at];
  const at::Tensor& boxes = run.tensors[head.boxes_at];
  if (logits.dim() != 3 || logits.numel() == 0 ||
      !boxes.sizes().equals({logits.size(0), logits.size(1), 4})) {
    return std::nullopt;
  }
  head.queries = static_cast<int>(logits.size(1));
  head.classes = static_cast<int>(logits.size(2));
  return head;
}

void CheckDetrValues(const at::Tensor& logits, const at::Tensor& boxes, bool may_overhang) {
  if (may_overhang ? !AllWithin(boxes, -4, 4) : !AllWithin(boxes, 0, 1)) {
    RefuseModel(
        "The model's output has DETR's shapes, but its boxes are not fractions of the image. "
        "docs/models.md lists what is served.");
  }
  // A network without biases gives logits that are all zero for a blank image.
  if (AllWithin(logits, 0, 1) && !AllWithin(logits, 0, 0)) {
    RefuseModel(
        "The model's output has DETR's shapes, but holds probabilities where logits belong. "
        "Export it without its softmax or sigmoid, as `boxserve-models export` does.");
  }
}

// Those that score by sigmoid have no class for "nothing". On a blank image all their logits are
// negative, whichever is the highest.
bool LastClassIsNothing(const at::Tensor& blank_logits) {
  const auto [highest, classes] = blank_logits.max(2);
  const at::Tensor nothing = classes.eq(blank_logits.size(2) - 1).logical_and(highest.gt(0));
  return nothing.to(at::kFloat).mean().item<float>() > 0.5F;
}

// For a file that does not show what it was built from.
DetrHabits HabitsOfStranger(const Source& source, const ModelConfig& config, bool named,
                            const at::Tensor& blank_logits) {
  const Metadata& metadata = source.metadata;
  const std::optional<Scoring> scoring = config.scoring ? config.scoring : metadata.scoring;
  if (scoring == Scoring::kSoftmax) return kPlainDetr;
  // No DETR that scores by softmax selects its queries.
  if (!scoring && !source.facts.calls_top_k && (named || LastClassIsNothing(blank_logits))) {
    return kPlainDetr;
  }
  if (scoring && (config.resize || metadata.resize) && (config.mean || metadata.mean) &&
      (config.deviation || metadata.deviation)) {
    return kConditionalDetr;
  }
  RefuseModel(
      "The model's output has DETR's shapes, but the file does not show how it is fed and scored. "
      "Most such models score by sigmoid: put `scoring: sigmoid` in its YAML, and for RT-DETR or "
      "D-FINE `resize: stretch`, `mean: 0` and `std: 1`. For Conditional or Deformable DETR, put "
      "`resize: shortest_edge`, `mean: [0.485, 0.456, 0.406]` and `std: [0.229, 0.224, 0.225]`. "
      "For a plain DETR, put `family: detr` and `scoring: softmax`.");
}

Feeding FeedingOf(const DetrHabits& habits, const Metadata& metadata, const ModelConfig& config) {
  Feeding feeding = {.fit = Feeding::Fit::kShortestEdge, .filter = habits.filter};
  ShortestEdge& edges = feeding.edges;
  edges.min_size = config.min_size.value_or(metadata.min_size.value_or(edges.min_size));
  edges.max_size = config.max_size.value_or(metadata.max_size.value_or(edges.max_size));
  if (habits.normalises) {
    feeding.mean = kImageNetMean;
    feeding.deviation = kImageNetDeviation;
  }
  feeding.SetValues(metadata, config);
  return feeding;
}

}  // namespace

std::unique_ptr<Family> RecogniseDetrOfLogits(Source& source, const ModelConfig& config,
                                              bool named) {
  const Signature& signature = source.signature;
  const Metadata& metadata = source.metadata;
  const bool masked = signature.takes == Signature::Takes::kTwoTensors &&
                      !signature.input_names.empty() &&
                      signature.input_names.back() == "pixel_mask";
  if (signature.takes != Signature::Takes::kTensor && !masked) return nullptr;
  if (signature.gives == Signature::Gives::kTensor) return nullptr;
  if (!named && metadata.family == "yolo") return nullptr;

  const std::optional<DetrHabits> known = KnownHabits(source);
  const std::optional<Resize> told = config.resize ? config.resize : metadata.resize;
  const SecondInput second = masked ? SecondInput::kPixelMask : SecondInput::kNone;
  BlankRunner runner(source, config, second);
  std::optional<BlankRun> tried;
  if (told.value_or(known.value_or(kPlainDetr).resize) == Resize::kShortestEdge) {
    tried = runner.AtFreeSize({160, 128});
  }
  const bool stretches = !tried;
  if (stretches) tried = runner.AtOwnSize();
  std::optional<DetrHead> head = tried ? LogitHeadIn(source, *tried) : std::nullopt;
  if (!head && !named) return nullptr;
  const BlankRun& run = stretches ? runner.Require(tried) : *tried;
  if (!head) {
    RefuseModel(
        "A DETR returns logits [batch, queries, classes] and boxes [batch, queries, 4], but this "
        "model returns {}.",
        DescribeShapes(run.output));
  }

  const at::Tensor& logits = run.tensors[head->scores_at];
  // RF-DETR regresses its boxes with no sigmoid to hold them in.
  CheckDetrValues(logits, run.tensors[head->boxes_at], head->selects_queries);
  const DetrHabits habits = known ? *known : HabitsOfStranger(source, config, named, logits);
  if (config.scoring.value_or(metadata.scoring.value_or(habits.scoring)) == Scoring::kSigmoid) {
    head->kind = DetrHead::Kind::kSigmoid;
  } else if (--head->classes == 0) {
    RefuseModel("The model has one logit, so it cannot score by softmax. Put `scoring: sigmoid`.");
  }

  Feeding feeding = FeedingOf(habits, metadata, config);
  feeding.second_input = second;
  if (stretches) {
    if (told == Resize::kShortestEdge || (metadata.min_size && !told)) {
      RefuseModel(
          "The model should be resized by its shorter side, but takes only {} x {}. Put `resize: "
          "stretch` in its YAML, or export it with `boxserve-models export`.",
          run.size.width, run.size.height);
    }
    if (!habits.has_usual_size && !metadata.input_size && !config.input_size) {
      RefuseModel(
          "The file does not say what size it was trained at. Put `input_size` in its YAML.");
    }
    feeding.fit = Feeding::Fit::kStretch;
    feeding.size = run.size;
  }
  return MakeDetr(*head, feeding, run.batch);
}

}  // namespace boxserve
