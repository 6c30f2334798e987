#include "core/families/yolo/yolo_head.h"

#include <array>

#include "core/base/fault.h"
#include "core/base/text.h"
#include "core/families/yolo/yolo_grey.h"
#include "core/families/yolo/yolo_layout.h"

namespace boxserve {
namespace {

// Tried in turn on a file that does not say.
constexpr std::array kUsualSides = {640, 1280, 1024, 512, 416, 320};

void RefuseOtherTasks(const Metadata& metadata) {
  const auto& task = metadata.task;
  if (!task.empty() && task != "detect" && task != "pose" && task != "segment" && task != "obb") {
    RefuseModel(
        "This is an Ultralytics {} model. Only detect, pose, segment and obb models are served.",
        Quoted(task));
  }
  if (metadata.channels != 3 && metadata.channels != 1) {
    RefuseModel("The model takes {} channels, and only 3 (colour) or 1 (grey) are served.",
                metadata.channels);
  }
}

// Runs a network on plain grey, and remembers why it first could not.
class Trial {
 public:
  explicit Trial(const Source& source) : source_(source) {}

  std::optional<c10::IValue> Run(int batch, int channels, Size size) {
    try {
      c10::IValue output = source_.Try({FirstChannels(GreyBatch(batch, size), channels)});
      const std::vector<at::Tensor> tensors = TensorsIn(output);
      if (!tensors.empty() && tensors[0].dim() > 0 && tensors[0].size(0) == batch) return output;
      if (failure_.empty()) failure_ = "it returns " + DescribeShapes(output);
    } catch (const FaultError& error) {
      if (failure_.empty()) failure_ = error.what();
    }
    return std::nullopt;
  }

  const std::string& failure() const { return failure_; }

 private:
  const Source& source_;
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
  // A file that was traced by hand does not say that it takes grey, but then it fails on colour.
  std::vector channel_counts = {metadata.channels};
  if (metadata.channels != 1) channel_counts.push_back(1);
  for (const Size size : sizes) {
    head.input_size = size;
    for (const int channels : channel_counts) {
      head.channels = channels;
      if (auto output = trial.Run(1, channels, size)) return *output;
      if (metadata.batch == 1) continue;
      if (auto output = trial.Run(metadata.batch, channels, size)) {
        head.fixed_batch = metadata.batch;
        return *output;
      }
    }
  }
  RefuseModel(
      "The model does not run on an image of {} x {}: {}. If it was exported for another "
      "size, give `input_size` in its YAML.",
      sizes[0].width, sizes[0].height, trial.failure());
}

void SettleSize(Trial& trial, const Metadata& metadata, const ModelConfig& config, YoloHead& head) {
  const int stride = metadata.stride;
  const Size size = head.input_size;
  const bool dynamic =
      metadata.dynamic.value_or(true) && trial.Run(std::max(head.fixed_batch, 1), head.channels,
                                                   {size.width + stride, size.height + 2 * stride});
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

}  // namespace

YoloHead FindYoloHead(const Source& source, const ModelConfig& config, bool named) {
  RefuseOtherTasks(source.metadata);
  Trial trial(source);
  YoloHead head;
  const c10::IValue output = FindInput(trial, source.metadata, config, head);
  if (config.color && head.channels == 1) {
    RefuseModel("This model takes grey, so `color` does not apply. Remove it.");
  }
  ReadYoloLayout(source, config, named, output, head);
  SettleSize(trial, source.metadata, config, head);
  return head;
}

}  // namespace boxserve
