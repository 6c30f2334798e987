#include "core/ops/yolo.h"

#include <array>

#include "core/families/geometry.h"
#include "core/families/masks.h"
#include "core/families/tensors.h"
#include "core/families/yolo/yolo_grey.h"
#include "core/families/yolo/yolo_head.h"
#include "core/families/yolo/yolo_oriented.h"

namespace boxserve {
namespace {

using Kind = YoloHead::Kind;

constexpr int kFirstExtra = 6;  // In a row: corners, score, class, then keypoints or coefficients.

std::string Variant(const YoloHead& head) {
  static constexpr std::array kKinds = {"anchor-free head", "anchor-based head (YOLOv5)",
                                        "end-to-end head", "head with NMS built in"};
  return fmt::format(
      "{}{}{}{}{}{}", kKinds.at(static_cast<size_t>(head.kind)),
      head.scoring == Scoring::kObjectness ? ", scored by objectness alone" : "",
      head.keypoint_count > 0 ? ", keypoints" : "", head.mask_coefficients > 0 ? ", masks" : "",
      head.oriented ? ", oriented boxes" : "", head.channels == 1 ? ", grey input" : "");
}

class Yolo : public Family {
 public:
  Yolo(const YoloHead& head, Color color) : head_(head), color_(color) {
    most_inputs = head.fixed_batch;
    least_batch = std::max(head.fixed_batch, 1);
    spec = {.variant = Variant(head),
            .class_count = head.classes,
            .input_size = head.input_size,
            .native_side = std::min(head.input_size.width, head.input_size.height),
            .dynamic_size = head.stride > 0,
            .min_score = 0.25F,
            .keypoint_count = head.keypoint_count,
            .has_masks = head.mask_coefficients > 0,
            .has_oriented_boxes = head.oriented};
    if (head.gives_rows()) {
      spec.most_detections = head.rows;
    } else {
      spec.nms_iou = 0.7F;
    }
    spec.notes.push_back(fmt::format(
        "Images are letterboxed into {} x {}, {}.", head.input_size.width, head.input_size.height,
        head.stride > 0 ? fmt::format("padded only to a multiple of {}", head.stride)
                        : "which is baked into the file"));
    if (head.fixed_batch > 0) {
      spec.notes.push_back(
          fmt::format("A batch of {} is baked in, so smaller ones are padded.", head.fixed_batch));
    }
  }

  Size NetworkSize(Size image) const override {
    const Size shape = LetterboxShape(image, head_.input_size, head_.stride);
    // An end-to-end head picks a fixed number of anchors, and fails on a strip that has fewer.
    // Its finest level alone has one for each 8 x 8 pixels, and the others add 5/16 of that.
    const int64_t anchors = shape.pixels() * 21 / 1024;
    return head_.kind == Kind::kEndToEnd && anchors < head_.rows ? head_.input_size : shape;
  }

  Input Prepare(Image image) const override {
    const Size size = image.size;
    // Before it is resized, as in Ultralytics: the other order rounds differently.
    if (head_.channels == 1) image = InGrey(image);
    return {.image = std::move(image), .original = size, .shape = NetworkSize(size)};
  }

  std::vector<c10::IValue> Feed(Inputs inputs, const Destination& destination) const override {
    const at::Tensor batch = EmptyBatch(destination, std::ssize(inputs), inputs[0]->shape);
    std::vector<at::Tensor> uploads;
    for (int64_t i = 0; i < std::ssize(inputs); ++i) {
      const Input& input = *inputs[i];
      LetterboxAt(destination, input.image, MappingOf(input).window, color_, batch[i], uploads);
    }
    return {FirstChannels(batch, head_.channels)};
  }

  std::vector<Reading> Read(const c10::IValue& output, Inputs inputs,
                            ops::Placement* placement) const override {
    const std::vector<at::Tensor> tensors = TensorsIn(output);
    if (head_.oriented) return ReadOriented(tensors[0], inputs);
    const std::vector<KeptRows> kept = head_.gives_rows() ? FilterRows(tensors[0], inputs)
                                                          : Suppress(tensors[0], inputs, placement);
    std::vector<Reading> readings(inputs.size());
    for (int64_t i = 0; i < std::ssize(inputs); ++i) {
      readings[i].found = {ToDetections(kept[i].values, *inputs[i]), kept[i].truncated};
      if (!inputs[i]->params.with_masks) continue;
      readings[i].add_masks = [this, rows = kept[i].values, prototypes = OnHost(tensors[1][i]),
                               input = inputs[i]](Detections& found) {
        AddMasks(rows, prototypes, *input, found);
      };
    }
    return readings;
  }

  Sample SampleOf(const c10::IValue& output, int index) const override {
    const std::vector<at::Tensor> tensors = TensorsIn(output);
    const at::Tensor own = OnHost(tensors[0][index]);
    Sample sample = head_.gives_rows() ? BestScores(own.select(1, 4)) : DenseSample(own);
    if (spec.has_masks) sample.dense.push_back(Values(tensors[1][index]));
    return sample;
  }

 private:
  Mapping MappingOf(const Input& input) const {
    return {LetterboxPlacement(input.image.size, head_.input_size, input.shape), input.original};
  }

  std::vector<Reading> ReadOriented(const at::Tensor& output, Inputs inputs) const {
    const auto read = head_.gives_rows() ? ReadOrientedRows : ReadOrientedAnchors;
    std::vector<Reading> readings(inputs.size());
    for (int64_t i = 0; i < std::ssize(inputs); ++i) {
      readings[i].found = read(output[i], inputs[i]->params, MappingOf(*inputs[i]));
    }
    return readings;
  }

  // Each kind of channel is a tensor of its own, or the centres would drown the others.
  Sample DenseSample(const at::Tensor& head) const {
    const bool has_objectness = head_.kind == Kind::kAnchorBased;
    const at::Tensor channels = has_objectness ? head.t() : head;
    const int first_extra = 4 + (has_objectness ? 1 : 0) + head_.classes;
    // As logits, so that every anchor counts. Of the probabilities only a few are far from zero.
    const at::Tensor scores = channels.slice(0, 4, first_extra).clamp(1e-12, 0.9999).logit();
    return {.dense = {Values(channels.slice(0, 0, 2)), Values(channels.slice(0, 2, 4)),
                      Values(scores), Values(channels.slice(0, first_extra))}};
  }

  std::vector<KeptRows> Suppress(const at::Tensor& head, Inputs inputs,
                                 ops::Placement* placement) const {
    const ops::YoloLayout layout = {head_.kind == Kind::kAnchorBased, head_.classes};
    if (head_.scoring == Scoring::kObjectness) head.select(2, 5).fill_(1);
    return SuppressAnchors(head, layout, inputs, placement);
  }

  std::vector<KeptRows> FilterRows(const at::Tensor& output, Inputs inputs) const {
    const at::Tensor host = OnHost(output);
    std::vector<KeptRows> kept;
    for (int64_t i = 0; i < std::ssize(inputs); ++i) {
      const at::Tensor all = host[i];
      const Picks picks =
          PickRows(all.select(1, 4), all.select(1, 5), inputs[i]->params, head_.rows);
      const int64_t width = all.size(1);
      const at::Tensor rows = all.new_empty({std::ssize(picks.rows), width});
      float* next = rows.data_ptr<float>();
      for (const Pick& pick : picks.rows) {
        next = std::copy_n(all.const_data_ptr<float>() + pick.row * width, width, next);
      }
      kept.push_back({rows, picks.truncated});
    }
    return kept;
  }

  Detections ToDetections(const at::Tensor& rows, const Input& input) const {
    const Mapping mapping = MappingOf(input);
    Detections found(rows.size(0));
    const float* row = rows.const_data_ptr<float>();
    for (Detection& detection : found) {
      detection = {.box = mapping(row), .score = row[4], .class_id = static_cast<int>(row[5])};
      for (int k = 0; k < head_.keypoint_count; ++k) {
        const float* point = row + kFirstExtra + k * head_.keypoint_values;
        detection.keypoints.push_back(
            {mapping.X(point[0]), mapping.Y(point[1]), head_.keypoint_values == 3 ? point[2] : 1});
      }
      row += rows.size(1);
    }
    return found;
  }

  void AddMasks(const at::Tensor& rows, const at::Tensor& prototypes, const Input& input,
                Detections& found) const {
    constexpr int64_t kAtOnce = 32;  // Bounds the memory, however many detections there are.
    const Size size = {static_cast<int>(prototypes.size(2)), static_cast<int>(prototypes.size(1))};
    const at::Tensor basis = prototypes.flatten(1);
    const at::Tensor coefficients = rows.slice(1, -head_.mask_coefficients);
    const Mapping mapping = MappingOf(input);
    for (int64_t first = 0; first < rows.size(0); first += kAtOnce) {
      const at::Tensor logits = coefficients.slice(0, first, first + kAtOnce).mm(basis);
      for (int64_t i = 0; i < logits.size(0); ++i) {
        const MaskPlane plane = {logits[i].const_data_ptr<float>(), size, input.shape};
        found[first + i].mask = RasteriseMask(plane, mapping, found[first + i].box);
      }
    }
  }

  YoloHead head_;
  Color color_;
};

}  // namespace

std::unique_ptr<Family> RecogniseYolo(Source& source, const ModelConfig& config, bool named) {
  if (source.signature.takes != Signature::Takes::kTensor) return nullptr;
  if (source.facts.calls_roi_align && !named) {
    RefuseModel(
        "This is a two-stage detector that was traced or wrapped, as {}. If it is torchvision's, "
        "save the bare model, with `torch.jit.script(model.eval())`. If it is Detectron2's, put "
        "`family: detectron2` in its YAML.",
        source.signature.text);
  }
  const YoloHead head = FindYoloHead(source, config, named);
  auto yolo = std::make_unique<Yolo>(head, config.color.value_or(Color::kRgb));
  if (head.kind == Kind::kBuiltInNms) {
    yolo->spec.baked_nms_iou = source.facts.nms_iou;
    yolo->spec.lowest_min_score = source.facts.score_threshold.value_or(0);
  }
  return yolo;
}

}  // namespace boxserve
