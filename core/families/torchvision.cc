#include <array>
#include <cmath>
#include <utility>

#include "core/families/geometry.h"
#include "core/families/masks.h"
#include "core/families/tensors.h"
#include "core/image/resize.h"

namespace boxserve {
namespace {

// These models take the image at its own size in fp32, and Mask R-CNN paints each of its hundred
// masks at that size too. Larger images are shrunk first, or one would take gigabytes.
constexpr double kMostPixels = 25e6;
constexpr double kMostPixelsWithMasks = 2.5e6;

// A scripted detector from torchvision, which resizes, normalises and pads by itself.
class Torchvision : public Family {
 public:
  Torchvision(Color color, const ShortestEdge& sizing) : color_(color), sizing_(sizing) {
    has_background_class = true;
  }

  Size NetworkSize(Size image, const DetectParams& /*params*/) const override {
    return sizing_.LikeDetectron2(image);
  }

  Input Prepare(Image image, const DetectParams& /*params*/) const override {
    const double most = spec.has_masks ? kMostPixelsWithMasks : kMostPixels;
    const double scale = std::min(1.0, std::sqrt(most / static_cast<double>(image.size.pixels())));
    const Size shape = {static_cast<int>(std::ceil(image.size.width * scale)),
                        static_cast<int>(std::ceil(image.size.height * scale))};
    // It would take mixed sizes, but the padding of one image would then depend on the others.
    return {.image = ResizeLikePillow(image, shape), .original = image.size, .shape = shape};
  }

  std::vector<c10::IValue> Feed(Inputs inputs, const Destination& destination) const override {
    c10::List<at::Tensor> images;
    for (const at::Tensor& pixels : PixelsAt(destination, inputs)) {
      images.push_back(Planes(pixels, color_).div_(255));
    }
    while (std::cmp_less(images.size(), destination.batch_size)) images.push_back(images.get(0));
    return {images};
  }

  std::vector<Reading> Read(const c10::IValue& output, Inputs inputs,
                            ops::Placement* /*placement*/) const override {
    std::vector<Reading> results;
    results.reserve(inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      results.push_back(ReadOne(FieldsOf(output, i), *inputs[i]));
    }
    return results;
  }

  Sample SampleOf(const c10::IValue& output, int index) const override {
    return BestScores(Member(FieldsOf(output, index), "scores"));
  }

 private:
  static c10::IValue FieldsOf(const c10::IValue& output, size_t index) {
    return output.toTupleRef().elements()[1].toList().get(index);
  }

  Reading ReadOne(const c10::IValue& fields, const Input& input) const {
    const Mapping mapping = {{.size = input.shape}, input.original};
    const at::Tensor boxes = OnHost(Member(fields, "boxes"));
    const at::Tensor points =
        spec.keypoint_count > 0 ? OnHost(Member(fields, "keypoints")) : at::Tensor();
    const Picks picks = PickRows(Member(fields, "scores"), Member(fields, "labels"), input.params,
                                 spec.most_detections);
    Detections found;
    std::vector<std::pair<at::Tensor, Box>> masks;
    for (const auto& [row, score, class_id] : picks.rows) {
      const float* box = boxes[row].const_data_ptr<float>();
      Detection& detection = found.emplace_back(mapping(box), score, class_id);
      for (int k = 0; k < spec.keypoint_count; ++k) {
        const float* point = points[row][k].const_data_ptr<float>();
        detection.keypoints.push_back({mapping.X(point[0]), mapping.Y(point[1]), point[2]});
      }
      if (!input.params.with_masks) continue;
      // Masks are pasted at whole pixels, so they can reach just past the box.
      const std::array reach = {box[0] - 2, box[1] - 2, box[2] + 2, box[3] + 2};
      masks.emplace_back(OnHost(Member(fields, "masks")[row]), mapping(reach.data()));
    }
    const auto add_masks = [masks, mapping, shape = input.shape](Detections& detections) {
      for (size_t i = 0; i < masks.size(); ++i) {
        const auto& [plane, reach] = masks[i];
        detections[i].mask =
            RasteriseMask({plane.const_data_ptr<float>(), shape, shape, 0.5F}, mapping, reach);
      }
    };
    return {{std::move(found), picks.truncated}, add_masks};
  }

  Color color_;
  ShortestEdge sizing_;
};

bool StretchesToOneSize(const Source& source) {
  return source.Attribute("transform.fixed_size").has_value();
}

ShortestEdge ApplySizes(Source& source, const ModelConfig& config) {
  const bool resizes = config.min_size || config.max_size;
  // A file that was frozen before it was saved has no attributes left.
  if (!source.Attribute("transform.min_size")) {
    if (resizes) RefuseModel("This file has its sizes baked in. Remove min_size and max_size.");
    return {};
  }
  if (resizes && StretchesToOneSize(source)) {
    RefuseModel("This model resizes every image to one size. Remove min_size and max_size.");
  }
  if (config.min_size == 0) {
    RefuseModel("A torchvision model resizes by itself, so min_size cannot be 0. Give a size.");
  }
  if (config.min_size) source.SetAttribute("transform.min_size", *config.min_size);
  if (config.max_size) source.SetAttribute("transform.max_size", *config.max_size);
  return {static_cast<int>(source.Attribute("transform.min_size").value()),
          static_cast<int>(source.Attribute("transform.max_size").value())};
}

// With the background, in a two-stage model, in RetinaNet or FCOS, and in SSD.
int CountTorchvisionClasses(const Source& source) {
  for (const char* path :
       {"roi_heads.box_predictor.cls_score.bias", "head.classification_head.num_classes",
        "head.classification_head.num_columns"}) {
    if (const auto count = source.Attribute(path)) return static_cast<int>(*count);
  }
  return source.facts.softmax_classes.value_or(0);  // A frozen file has no attributes.
}

// MultiScaleRoIAlign works out each level's scale from the first image that it sees, and keeps it.
// From a narrow strip it gets them wrong, so it is shown a square. That also shows which further
// heads the model has.
void PrimeSecondStage(Source& source, ModelSpec& spec) {
  const c10::List<at::Tensor> images = {GreyBatch(1, {256, 256})[0]};
  const c10::IValue fields = source.Prime({images}).toTupleRef().elements()[1].toList().get(0);
  spec.has_masks = Member(fields, "masks").defined();
  if (const at::Tensor points = Member(fields, "keypoints"); points.defined()) {
    spec.keypoint_count = static_cast<int>(points.size(1));
  }
}

// A scripted model keeps its thresholds in attributes, so its YAML can change them before freezing.
void ApplyThresholds(Source& source, const std::string& owner, const ModelConfig& config,
                     ModelSpec& spec) {
  const auto settle = [&](const char* name, std::optional<double> wanted) {
    if (wanted) source.SetAttribute(owner + name, *wanted);
    return source.Attribute(owner + name).value();
  };
  const double floor = settle("score_thresh", std::nullopt);
  const double most = settle("detections_per_img", std::nullopt);
  spec.lowest_min_score = settle(
      "score_thresh", config.min_score.value_or(1) < floor ? config.min_score : std::nullopt);
  spec.most_detections =
      settle("detections_per_img", std::max<double>(most, config.max_detections.value_or(0)));
  spec.baked_nms_iou = settle("nms_thresh", config.nms_iou);
}

}  // namespace

std::unique_ptr<Family> RecogniseTorchvision(Source& source, const ModelConfig& config,
                                             bool /*named*/) {
  if (source.signature.takes != Signature::Takes::kTensorList ||
      source.signature.gives != Signature::Gives::kLossesAndRecordList) {
    return nullptr;
  }
  const ShortestEdge sizing = ApplySizes(source, config);
  auto family = std::make_unique<Torchvision>(config.color.value_or(Color::kRgb), sizing);
  ModelSpec& spec = family->spec;
  spec.variant = "scripted " + source.facts.root_class;
  spec.class_count = CountTorchvisionClasses(source);
  spec.native_side = sizing.NativeSide();
  if (source.Attribute("transform.min_size")) {
    spec.dynamic_size = !StretchesToOneSize(source);
    spec.notes.push_back(
        (spec.dynamic_size ? sizing.Describe() : "Images are stretched to one size") +
        ", by the model itself.");
  }
  for (const std::string owner : {"roi_heads.", ""}) {
    if (source.Attribute(owner + "score_thresh")) ApplyThresholds(source, owner, config, spec);
  }
  if (source.facts.calls_roi_align) PrimeSecondStage(source, spec);
  return family;
}

}  // namespace boxserve
