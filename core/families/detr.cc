#include <array>

#include "core/base/fault.h"
#include "core/families/geometry.h"
#include "core/families/tensors.h"
#include "core/image/resize.h"

namespace boxserve {
namespace {

// ImageNet's, for a file that does not say.
constexpr std::array<float, 3> kMean = {0.485F, 0.456F, 0.406F};
constexpr std::array<float, 3> kDeviation = {0.229F, 0.224F, 0.225F};

// Logits [batch, queries, classes + 1], whose last class is "nothing", and then boxes
// [batch, queries, 4] as centre and size in fractions of the image.
bool IsDetrOutput(const std::vector<at::Tensor>& tensors) {
  return tensors.size() >= 2 && tensors[0].dim() == 3 && tensors[1].dim() == 3 &&
         tensors[0].size(1) == tensors[1].size(1) && tensors[0].size(2) > 1 &&
         tensors[1].size(2) == 4;
}

bool AreProbabilities(const at::Tensor& scores) {
  // A network without biases gives logits that are all zero for a blank image.
  const auto highest = scores.max().item<float>();
  return scores.min().item<float>() >= 0 && highest > 0 && highest <= 1;
}

// Conditional DETR and its kin have the same shapes, but score each class by sigmoid and have none
// for "nothing". On a blank image all their logits are negative, whichever is the highest.
bool LastClassIsNothing(const Source& source, const at::Tensor& blank_logits) {
  const GraphFacts& facts = source.facts;
  if (facts.HasClass("DetrForObjectDetection") || facts.HasClass("TableTransformerForObject")) {
    return true;
  }
  const auto [highest, classes] = blank_logits.max(2);
  const at::Tensor nothing = classes.eq(blank_logits.size(2) - 1).logical_and(highest.gt(0));
  return nothing.to(at::kFloat).mean().item<float>() > 0.5F;
}

class Detr : public Family {
 public:
  Detr(const Metadata& metadata, const ModelConfig& config, const at::Tensor& logits)
      : mean_(metadata.mean.value_or(kMean)),
        deviation_(metadata.deviation.value_or(kDeviation)),
        color_(config.color.value_or(Color::kRgb)) {
    sizing_.min_size = config.min_size.value_or(metadata.min_size.value_or(sizing_.min_size));
    sizing_.max_size = config.max_size.value_or(metadata.max_size.value_or(sizing_.max_size));
    spec = {.variant = fmt::format("{} queries", logits.size(1)),
            .class_count = static_cast<int>(logits.size(2)) - 1,
            .native_side = sizing_.NativeSide(),
            .dynamic_size = true,
            .most_detections = static_cast<int>(logits.size(1)),
            .notes = {sizing_.Describe() + ", and normalised."}};
  }

  Size NetworkSize(Size image) const override { return sizing_.LikeTransformers(image); }

  Input Prepare(Image image) const override {
    const Size shape = NetworkSize(image.size);
    return {.image = ResizeLikePillow(image, shape), .original = image.size, .shape = shape};
  }

  std::vector<c10::IValue> Feed(Inputs inputs, const Destination& destination) const override {
    const at::Tensor batch = EmptyBatch(destination, std::ssize(inputs), inputs[0]->shape);
    const std::vector<at::Tensor> pixels = PixelsAt(destination, inputs);
    for (int64_t i = 0; i < std::ssize(inputs); ++i) {
      const at::Tensor planes = Planes(pixels[i], color_);
      for (int c = 0; c < 3; ++c) planes[c].sub_(255 * mean_.at(c)).div_(255 * deviation_.at(c));
      batch[i].copy_(planes);
    }
    return {batch};
  }

  std::vector<Reading> Read(const c10::IValue& output, Inputs inputs,
                            ops::Placement* /*placement*/) const override {
    const std::vector<at::Tensor> tensors = TensorsIn(output);
    const auto [scores, classes] = OnHost(tensors[0]).softmax(2).slice(2, 0, -1).max(2);
    const at::Tensor boxes = OnHost(tensors[1]);
    std::vector<Reading> readings(inputs.size());
    for (int64_t i = 0; i < std::ssize(inputs); ++i) {
      const Mapping from_fractions = {{.size = {1, 1}}, inputs[i]->original};
      const Picks picks = PickRows(scores[i], classes[i], inputs[i]->params, spec.most_detections);
      Found& found = readings[i].found;
      found.truncated = picks.truncated;
      for (const Pick& pick : picks.rows) {
        const float* box = boxes[i][pick.row].const_data_ptr<float>();
        const std::array corners = {box[0] - box[2] / 2, box[1] - box[3] / 2, box[0] + box[2] / 2,
                                    box[1] + box[3] / 2};
        found.detections.push_back({from_fractions(corners.data()), pick.score, pick.class_id});
      }
    }
    return readings;
  }

  Sample SampleOf(const c10::IValue& output, int index) const override {
    const std::vector<at::Tensor> tensors = TensorsIn(output);
    return {.dense = {Values(tensors[0][index]), Values(tensors[1][index])}};
  }

 private:
  ShortestEdge sizing_;
  std::array<float, 3> mean_;
  std::array<float, 3> deviation_;
  Color color_;
};

}  // namespace

std::unique_ptr<Family> RecogniseDetr(Source& source, const ModelConfig& config, bool named) {
  if (source.signature.takes != Signature::Takes::kTensor ||
      source.signature.gives == Signature::Gives::kTensor) {
    return nullptr;
  }
  c10::IValue output;
  try {
    output = source.Try({GreyBatch(1, {160, 128}).zero_()});
  } catch (const FaultError& error) {
    if (!named) return nullptr;
    RefuseModel(
        "A DETR must take images of any size, but this one fails on 160 x 128: {}. Export "
        "it with `boxserve-models export`.",
        error.what());
  }
  const std::vector<at::Tensor> tensors = TensorsIn(output);
  if (IsDetrOutput(tensors)) {
    if (tensors[1].min().item<float>() < 0 || tensors[1].max().item<float>() > 1) {
      RefuseModel(
          "The model's output has DETR's shapes, but its boxes are not fractions of the image. "
          "docs/models.md lists what is served.");
    }
    if (AreProbabilities(tensors[0])) {
      RefuseModel(
          "The model's output has DETR's shapes, but holds probabilities where logits belong. "
          "Export it without its softmax, as `boxserve-models export` does.");
    }
    if (!named && !LastClassIsNothing(source, tensors[0])) {
      RefuseModel(
          "The model's output has DETR's shapes, but its last class does not win on a blank "
          "image, as \"nothing\" would. Variants that score by sigmoid are not served. If it is "
          "a plain DETR, put `family: detr` in its YAML.");
    }
    return std::make_unique<Detr>(source.metadata, config, tensors[0]);
  }
  if (!named) return nullptr;
  RefuseModel(
      "A DETR returns logits [batch, queries, classes + 1] and boxes [batch, queries, 4], "
      "but this model returns {}.",
      DescribeShapes(output));
}

}  // namespace boxserve
