#include <ATen/ops/tensor.h>

#include <array>

#include "core/families/geometry.h"
#include "core/families/labels.h"
#include "core/families/tensors.h"
#include "core/image/resize.h"

namespace boxserve {
namespace {

// The three that Detectron2's export tool writes.
enum class Style { kTracing, kScripting, kCaffe2 };

constexpr int kSizeDivisibility = 32;

struct Instances {
  at::Tensor boxes, scores, classes;
};

// Tracing flattens the fields in the order of their names, with any further heads' between the
// classes and the scores. The Caffe2 style gives boxes, scores and classes, and then the others.
Instances InstancesIn(const c10::IValue& output, Style style) {
  Instances found;
  const std::vector<at::Tensor> tensors = TensorsIn(output);
  if (style == Style::kScripting) {
    const c10::IValue fields = output.toList().get(0);
    found = {Member(fields, "pred_boxes"), Member(fields, "scores"),
             Member(fields, "pred_classes")};
  } else if (style == Style::kCaffe2 && tensors.size() >= 3) {
    found = {tensors[0], tensors[1], tensors[2]};
  } else if (tensors.size() >= 3) {
    found = {.boxes = tensors[0], .classes = tensors[1]};
    for (const at::Tensor& tensor : tensors) {
      if (tensor.dim() == 1 && tensor.is_floating_point()) found.scores = tensor;
    }
  }
  const auto is_column = [&](const at::Tensor& tensor) {
    return tensor.defined() && tensor.dim() == 1 && tensor.size(0) == found.boxes.size(0);
  };
  if (!found.boxes.defined() || found.boxes.dim() != 2 || found.boxes.size(1) != 4 ||
      !is_column(found.scores) || !is_column(found.classes)) {
    RefuseModel(
        "The model returns {}, not the boxes [N, 4], scores [N] and classes [N] of a "
        "Detectron2 detector. Rotated boxes are not served.",
        DescribeShapes(output));
  }
  return found;
}

class Detectron2 : public Family {
 public:
  Detectron2(Style style, bool wants_list, const ModelConfig& config)
      : style_(style), wants_list_(wants_list), color_(config.color.value_or(Color::kBgr)) {
    static constexpr std::array kVariants = {"traced", "scripted", "traced with Caffe2 operators"};
    sizing_.min_size = config.min_size.value_or(sizing_.min_size);
    sizing_.max_size = config.max_size.value_or(sizing_.max_size);
    most_inputs = 1;  // The Caffe2 style accepts more, and mixes their detections.
    spec = {.variant = kVariants.at(static_cast<size_t>(style)),
            .native_side = sizing_.NativeSide(),
            .dynamic_size = true,
            .notes = {fmt::format("{}, and fed as {}.", sizing_.Describe(),
                                  color_ == Color::kBgr ? "BGR" : "RGB")},
            .input_size_step = 1};
  }

  Size NetworkSize(Size image, const DetectParams& params) const override {
    return sizing_.At(params.input_size).LikeDetectron2(image);
  }

  Input Prepare(Image image, const DetectParams& params) const override {
    const Size shape = NetworkSize(image.size, params);
    return {.image = ResizeLikePillow(image, shape), .original = image.size, .shape = shape};
  }

  std::vector<c10::IValue> Feed(Inputs inputs, const Destination& destination) const override {
    const at::Tensor image = Planes(PixelsAt(destination, inputs)[0], color_);
    if (style_ == Style::kTracing) return {image};
    if (style_ == Style::kScripting) {
      c10::Dict<std::string, at::Tensor> fields;
      fields.insert("image", image);
      if (wants_list_) return {c10::List<decltype(fields)>({fields})};
      return {c10::ivalue::Tuple::create(c10::IValue(fields))};
    }
    const auto [width, height] = inputs[0]->shape;
    const auto pad = [](int side) { return side + (-side & (kSizeDivisibility - 1)); };
    const at::Tensor data = EmptyBatch(destination, 1, {pad(width), pad(height)}).zero_();
    data[0].slice(1, 0, height).slice(2, 0, width).copy_(image);
    const std::array<float, 3> info = {1.0F * height, 1.0F * width, 1};
    return {c10::ivalue::Tuple::create(
        data, at::tensor(at::ArrayRef<float>(info)).unsqueeze(0).to(data.device()))};
  }

  std::vector<Reading> Read(const c10::IValue& output, Inputs inputs,
                            ops::Placement* /*placement*/) const override {
    const Instances instances = InstancesIn(output, style_);
    const at::Tensor boxes = OnHost(instances.boxes);
    const Mapping mapping = {{.size = inputs[0]->shape}, inputs[0]->original};
    const Picks picks = PickRows(instances.scores, instances.classes, inputs[0]->params, own_limit);
    Detections found;
    for (const Pick& pick : picks.rows) {
      const Box box = mapping(boxes[pick.row].const_data_ptr<float>());
      if (box.x2 > box.x1 && box.y2 > box.y1) found.push_back({box, pick.score, pick.class_id});
    }
    return {Reading{.found = {std::move(found), picks.truncated}}};
  }

  Sample SampleOf(const c10::IValue& output, int /*index*/) const override {
    return BestScores(InstancesIn(output, style_).scores);
  }

  // A trace's limit is only inferred from its graph. That is enough to report a full list, but not
  // to refuse a request by.
  std::optional<int> own_limit;

 private:
  Style style_;
  bool wants_list_;
  Color color_;
  ShortestEdge sizing_;
};

void ReadBakedThresholds(const Source& source, Style style, ModelSpec& spec) {
  if (style != Style::kScripting) {
    spec.lowest_min_score = source.facts.score_threshold.value_or(0);
    spec.baked_nms_iou = source.facts.nms_iou;
    if (style == Style::kCaffe2) spec.most_detections = source.facts.most_detections;
    return;
  }
  for (const std::string owner : {"model.roi_heads.box_predictor.", "model."}) {
    if (!source.Attribute(owner + "test_score_thresh")) continue;
    spec.lowest_min_score = *source.Attribute(owner + "test_score_thresh");
    spec.baked_nms_iou = source.Attribute(owner + "test_nms_thresh");
    if (const auto most = source.Attribute(owner + "test_topk_per_image"); most > 0) {
      spec.most_detections = *most;
    }
  }
}

// Its classifier has the background last, so a list with it first would shift every name by one.
void RefuseBackgroundFirst(const Source& source, const std::vector<std::string>& labels) {
  if (labels.empty() || !NamesBackground(labels.front())) return;
  for (const std::string model : {"model.", "_wrapped_model."}) {
    const auto columns = source.Attribute(model + "roi_heads.box_predictor.cls_score.bias");
    if (columns != static_cast<double>(labels.size())) continue;
    RefuseModel(
        "The model has {} classes, but {} labels. Detectron2's class ids start at 0 with the first "
        "object, so leave the background out of `labels`.",
        labels.size() - 1, labels.size());
  }
}

}  // namespace

std::unique_ptr<Family> RecogniseDetectron2(Source& source, const ModelConfig& config, bool named) {
  using Takes = Signature::Takes;
  const Takes takes = source.signature.takes;
  const bool wants_list = takes == Takes::kRecordList;
  Style style{};
  if (takes == Takes::kTensorPair) {
    style = Style::kCaffe2;
  } else if ((wants_list || takes == Takes::kRecordTuple) &&
             source.signature.gives == Signature::Gives::kRecordList) {
    style = Style::kScripting;
  } else if (takes == Takes::kTensor && (named || source.facts.HasPackage("detectron2"))) {
    style = Style::kTracing;
  } else {
    return nullptr;
  }
  if (config.labels) RefuseBackgroundFirst(source, *config.labels);
  auto family = std::make_unique<Detectron2>(style, wants_list, config);
  ReadBakedThresholds(source, style, family->spec);
  family->own_limit =
      style == Style::kTracing ? source.facts.most_detections : family->spec.most_detections;
  return family;
}

}  // namespace boxserve
