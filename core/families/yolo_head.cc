#include "core/families/yolo_head.h"

#include <array>

#include "core/base/text.h"
#include "core/devices/fault.h"
#include "core/families/tensors.h"

namespace boxserve {
namespace {

using Kind = YoloHead::Kind;

// Tried in turn on a file that does not say.
constexpr std::array kUsualSides = {640, 1280, 1024, 512, 416, 320};

void RefuseOtherTasks(const Metadata& metadata) {
  const auto& task = metadata.task;
  if (!task.empty() && task != "detect" && task != "pose" && task != "segment") {
    RefuseModel("This is an Ultralytics {} model. Only detect, pose and segment models are served.",
                Quoted(task));
  }
  if (metadata.head.starts_with("RTDETR")) {
    RefuseModel("This is Ultralytics' RT-DETR, which is not served. Use a YOLO, or DETR.");
  }
  if (metadata.channels != 3) {
    RefuseModel("The model takes {} channels, and only 3 are served.", metadata.channels);
  }
}

// Runs a network on plain grey, and remembers why it first could not.
class Trial {
 public:
  explicit Trial(const ScriptFile& file) : network_(file.Untouched()) {}

  std::optional<c10::IValue> Run(int batch, Size size) {
    try {
      c10::IValue output = network_->Forward({EmptyBatch({}, batch, size).fill_(0.5)});
      const std::vector<at::Tensor> tensors = TensorsIn(output);
      if (!tensors.empty() && tensors[0].dim() > 0 && tensors[0].size(0) == batch) return output;
      if (failure_.empty()) failure_ = "it returns " + DescribeShapes(output);
    } catch (const std::exception& error) {
      if (failure_.empty()) failure_ = ClassifyFault(error).reason;
    }
    return std::nullopt;
  }

  const std::string& failure() const { return failure_; }

 private:
  std::shared_ptr<const Network> network_;
  std::string failure_;
};

c10::IValue FindInput(Trial& trial, const Metadata& metadata, const ModelConfig& config,
                      YoloHead& head) {
  std::vector<Size> sizes;
  if (metadata.input_size) sizes.push_back(*metadata.input_size);
  if (config.input_size) sizes.push_back(*config.input_size);
  if (!metadata.input_size) {
    for (const int side : kUsualSides) sizes.push_back({side, side});
  }
  for (const Size size : sizes) {
    head.input_size = size;
    if (auto output = trial.Run(1, size)) return *output;
    if (metadata.batch == 1) continue;
    if (auto output = trial.Run(metadata.batch, size)) {
      head.fixed_batch = metadata.batch;
      return *output;
    }
  }
  RefuseModel(
      "The model does not run on a picture of {} x {}: {}. If it was exported for another "
      "size, give `input_size` in its YAML.",
      sizes[0].width, sizes[0].height, trial.failure());
}

void SettleSize(Trial& trial, const Metadata& metadata, const ModelConfig& config, YoloHead& head) {
  const int stride = metadata.stride;
  const Size size = head.input_size;
  const bool dynamic =
      metadata.dynamic.value_or(true) &&
      trial.Run(std::max(head.fixed_batch, 1), {size.width + stride, size.height + 2 * stride});
  head.stride = dynamic ? stride : 0;

  const Size asked = config.input_size.value_or(size);
  if (asked == size) return;
  if (!dynamic) {
    RefuseModel(
        "input_size is [{}, {}], but the file has [{}, {}] baked in. Remove input_size, or "
        "export the checkpoint with `boxserve-models export`, which takes any size.",
        asked.height, asked.width, size.height, size.width);
  }
  if (asked.width % stride != 0 || asked.height % stride != 0) {
    RefuseModel("input_size is [{}, {}], but both must be multiples of the model's stride, {}.",
                asked.height, asked.width, stride);
  }
  head.input_size = asked;
}

// How many of the channels, from the first, hold nothing but probabilities.
int LeadingProbabilities(const at::Tensor& channels) {
  const std::vector<float> valid = Values(channels.ge(0).logical_and(channels.le(1)).all(1));
  return static_cast<int>(std::ranges::find(valid, 0.0F) - valid.begin());
}

// Returns whether the output's channels add up.
bool ReadLayout(const ScriptFile& file, const std::vector<at::Tensor>& tensors, YoloHead& head) {
  const Metadata& metadata = file.metadata();
  const at::Tensor& output = tensors[0];
  if (output.dim() != 3) return false;
  if (tensors.size() == 2 && tensors[1].dim() == 4) {
    head.mask_coefficients = static_cast<int>(tensors[1].size(1));
  }
  head.keypoint_count = metadata.keypoint_count;
  head.keypoint_values = metadata.keypoint_values;
  head.classes = static_cast<int>(metadata.labels.size());
  const int extras = head.mask_coefficients + head.keypoint_count * head.keypoint_values;

  const bool nms = file.Calls("torchvision::nms");
  if (output.size(2) == 6 + extras && (nms || file.Calls("aten::topk"))) {
    head.kind = nms ? Kind::kBuiltInNms : Kind::kEndToEnd;
    head.rows = static_cast<int>(output.size(1));
    return true;
  }

  const bool anchor_free = head.classes > 0 ? output.size(1) == 4 + head.classes + extras
                                            : output.size(1) < output.size(2);
  head.kind = anchor_free ? Kind::kAnchorFree : Kind::kAnchorBased;
  const at::Tensor channels = anchor_free ? output[0] : output[0].t();
  const int first_class = anchor_free ? 4 : 5;
  const int width = static_cast<int>(channels.size(0)) - first_class - extras;
  if (width < 1) return false;
  const int scores = LeadingProbabilities(channels.slice(0, 4, first_class + width));
  if (head.classes > 0) return head.classes == width && scores == first_class - 4 + width;

  // With no metadata, whatever follows the probabilities can only be keypoints.
  head.classes = scores - (first_class - 4);
  head.keypoint_values = 3;
  head.keypoint_count = (width - head.classes) / 3;
  return head.classes > 0 && head.classes + 3 * head.keypoint_count == width;
}

}  // namespace

YoloHead FindYoloHead(const ScriptFile& file, const ModelConfig& config) {
  RefuseOtherTasks(file.metadata());
  Trial trial(file);
  YoloHead head;
  const c10::IValue output = FindInput(trial, file.metadata(), config, head);
  if (!ReadLayout(file, TensorsIn(output), head)) {
    RefuseModel(
        "For a picture of {} x {} the model returns {}, which are not decoded boxes and "
        "scores. If it is a YOLO, it was exported without its decoding head: export the "
        "checkpoint again with `boxserve-models export`.",
        head.input_size.width, head.input_size.height, DescribeShapes(output));
  }
  SettleSize(trial, file.metadata(), config, head);
  return head;
}

}  // namespace boxserve
