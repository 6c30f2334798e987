#include "core/serving/cpu_executor.h"

#include "core/devices/classify_fault.h"
#include "core/image/resize.h"

namespace boxserve {
namespace {

class CpuModel final : public PlacedModel {
 public:
  explicit CpuModel(Predictor predictor) : predictor_(std::move(predictor)) {}

  // Nothing is planned for each size here, so padding would only waste time.
  BatchDone Run(Inputs inputs, const Options& options) override {
    const RunContext context = {.stop = options.run.stop};
    BatchDone done;
    try {
      done.found = predictor_.Run(inputs, context, done.execution.times);
    } catch (const std::exception& error) {
      throw Explain(ClassifyFault(error), inputs, context);
    }
    return done;
  }

  void CheckBatch(int /*size*/, std::stop_token /*stop*/) override {}  // FindBatchLimit has.

 private:
  Error Explain(const Fault& fault, Inputs inputs, const RunContext& context) const {
    if (inputs.size() == 1 && fault.kind == FaultKind::kHostOutOfMemory) {
      return {Code::kResourceExhausted,
              "The server ran out of memory for this image. Send a smaller one, or lower "
              "--max-pixels-in-flight."};
    }
    if (inputs.size() == 1 && FailsOnSize(*inputs[0], context)) {
      const Size size = inputs[0]->original;
      return {Code::kInvalidArgument,
              "This model cannot take an image of {} x {} pixels. Pad or crop it to more usual "
              "proportions. The model's own error: {}",
              size.width, size.height, fault.reason};
    }
    return {Code::kInternal, "The model failed on this image: {}", fault.reason};
  }

  // The model is known to take the probe image, so if it fails on that too, the size is the cause.
  bool FailsOnSize(Input input, const RunContext& context) const {
    if (context.stop.stop_requested()) return false;
    input.image = ResizeLikePillow(ProbeImageOf(0, kProbeSize), input.image.size);
    try {
      StageTimes untimed;
      predictor_.Run(std::array{&input}, context, untimed);
      return false;
    } catch (const std::exception&) {
      return !context.stop.stop_requested();
    }
  }

  const Predictor predictor_;
};

class CpuExecutor final : public Executor {
 public:
  explicit CpuExecutor(Predictor predictor)
      : model_(std::make_shared<CpuModel>(std::move(predictor))) {}

  std::shared_ptr<PlacedModel> Place(const Plan& /*plan*/, std::stop_token /*stop*/) override {
    return model_;
  }

 private:
  const std::shared_ptr<PlacedModel> model_;
};

}  // namespace

std::unique_ptr<Executor> MakeCpuExecutor(Predictor predictor) {
  return std::make_unique<CpuExecutor>(std::move(predictor));
}

}  // namespace boxserve
