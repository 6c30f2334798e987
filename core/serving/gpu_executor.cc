#include "core/serving/gpu_executor.h"

#include <ATen/core/ivalue.h>

#include "core/base/log.h"
#include "core/base/text.h"
#include "core/devices/classify_fault.h"
#include "core/network/rewrites.h"
#include "core/serving/operator_placement.h"
#include "core/serving/tuning.h"

namespace boxserve {
namespace {

// Besides the probe's own: a phone held upright, video, and a square.
constexpr std::array<Size, 3> kUsualSizes = {{{480, 640}, {640, 360}, {640, 640}}};

// What a model and its executor share.
struct Site {
  std::shared_ptr<const GpuBlueprint> blueprint;
  Gpu& gpu;
  const DeviceSet& devices;
  bool fallback_allowed;
  std::shared_ptr<MovedOperatorList> moved = std::make_shared<MovedOperatorList>();
};

// Everything that the GPU's threads use for one batch. They hold it too, since its caller does not
// wait for a GPU that hangs.
struct GpuBatch {
  GpuBatch(const Site& site, Predictor predictor, Inputs originals)
      : predictor(std::move(predictor)), placement(site.gpu, site.fallback_allowed, site.moved) {
    copies.reserve(originals.size());
    for (const Input* input : originals) inputs.push_back(&copies.emplace_back(*input));
  }

  RunContext Context(const std::stop_token& stop) {
    return {.placement = &placement, .stop = stop};
  }

  const Predictor predictor;
  BatchPlacement placement;
  std::vector<Input> copies;
  std::vector<Input*> inputs;
  std::vector<c10::IValue> arguments;
  std::vector<Reading> readings;
  std::vector<Sample> samples;
  StageTimes times;
};

class GpuModel final : public PlacedModel {
 public:
  GpuModel(Site site, const Plan& plan, const std::stop_token& stop)
      : site_(std::move(site)), precision_(plan.precision), predictor_(Build(plan, stop)) {
    Input probe = predictor_.Probe(0);
    const double deviation = RequireAgreement(std::move(Samples(std::array{&probe}, stop).front()),
                                              site_.blueprint->references[0], precision_);
    log::Write(log::Level::kInfo, "checked by value",
               {{"model", site_.blueprint->model},
                {"device", site_.gpu.name()},
                {"precision", Name(precision_)},
                {"layout", predictor_.channels_last ? "channels-last" : "channels-first"},
                {"deviation", fmt::format("{:.2g}", deviation)},
                {"allowed", fmt::format("{}", Tolerance(precision_))}});
    WarmUsualShapes(probe.shape, stop);
  }

  BatchDone Run(Inputs inputs, const Options& options) override {
    const auto batch = std::make_shared<GpuBatch>(site_, predictor_, inputs);
    if (options.device_to_itself) {
      const std::scoped_lock alone(site_.gpu.memory());
      site_.gpu.ReleaseCaches();
      UploadAndCompute(batch, options);
    } else {
      const std::shared_lock sharing(site_.gpu.memory());
      UploadAndCompute(batch, options);
    }
    BatchDone done = {.execution = {.fallbacks = batch->placement.moved(), .times = batch->times}};
    done.found = Predictor::Finish(std::move(batch->readings), done.execution.times);
    return done;
  }

  void CheckBatch(int size, std::stop_token stop) override {
    std::array probes = {predictor_.Probe(0), predictor_.Probe(1)};
    std::vector<Sample> samples = Samples(Alternating(probes, size), stop);
    for (int i = 0; i < size; ++i) {
      RequireAgreement(std::move(samples[i]), site_.blueprint->references.at(i % 2), precision_);
    }
  }

 private:
  Predictor Build(const Plan& plan, const std::stop_token& stop) const {
    const auto built = std::make_shared<Predictor>(site_.blueprint->portable);
    built->accelerator = &site_.gpu.accelerator();
    // The portable network is channels-last only if the model has been shown to take that.
    built->channels_last = built->channels_last && site_.gpu.PrefersChannelsLast(plan.precision);
    built->network = built->network->Rewritten([&](GraphPtr& graph) {
      if (NamesDevice(graph)) {
        log::Info("Model {}: the device baked into the file is rewritten to {}.",
                  Quoted(site_.blueprint->model), site_.gpu.name());
      }
      SetLayout(graph, built->channels_last);
      SetPrecision(graph, plan.precision);
      if (plan.plain_attention) UsePlainAttention(graph);
    });
    site_.devices.Run(site_.gpu, Gpu::Queue::kCompute, stop, [built](const std::stop_token&) {
      built->network = built->network->MovedTo(built->accelerator->torch_device());
    });
    return *built;
  }

  void WarmUsualShapes(Size warm, const std::stop_token& stop) {
    for (const Size size : kUsualSizes) {
      Input probe = predictor_.Probe(0, size);
      if (probe.shape == warm) continue;
      try {
        Samples(std::array{&probe}, stop);
      } catch (const FaultError&) {
        // A request of this shape will meet the fault too, and take the step that it needs.
        return;
      }
    }
  }

  void UploadAndCompute(const std::shared_ptr<GpuBatch>& batch, const Options& options) const {
    site_.devices.Run(site_.gpu, Gpu::Queue::kUpload, options.run.stop,
                      [batch, size = options.padded_size](const std::stop_token& stop) {
                        batch->arguments = batch->predictor.Feed(
                            batch->inputs, size, batch->Context(stop), batch->times);
                      });
    site_.devices.Run(
        site_.gpu, Gpu::Queue::kCompute, options.run.stop, [batch](const std::stop_token& stop) {
          batch->readings = batch->predictor.Compute(std::move(batch->arguments), batch->inputs,
                                                     batch->Context(stop), batch->times);
        });
  }

  std::vector<Sample> Samples(Inputs inputs, const std::stop_token& stop) const {
    const auto batch = std::make_shared<GpuBatch>(site_, predictor_, inputs);
    const std::shared_lock sharing(site_.gpu.memory());
    site_.devices.Run(site_.gpu, Gpu::Queue::kCompute, stop, [batch](const std::stop_token& own) {
      batch->samples = batch->predictor.Samples(batch->inputs, batch->Context(own));
      batch->predictor.accelerator->Synchronize();
    });
    return std::move(batch->samples);
  }

  const Site site_;
  const Precision precision_;
  const Predictor predictor_;
};

class GpuExecutor final : public Executor {
 public:
  explicit GpuExecutor(Site site) : site_(std::move(site)) {}

  std::shared_ptr<PlacedModel> Place(const Plan& plan, std::stop_token stop) override {
    if (plan.precision == Precision::kInt8) {
      throw FaultError({FaultKind::kNoPrecision, "int8 is for the CPU; a GPU gains from fp16"});
    }
    if (!site_.gpu.Has(plan.precision)) {
      throw FaultError({FaultKind::kNoPrecision,
                        fmt::format("a GPU of compute capability {} has no {}",
                                    site_.gpu.Info().compute_capability, Name(plan.precision))});
    }
    try {
      return std::make_shared<GpuModel>(site_, plan, stop);
    } catch (const Error&) {
      throw;
    } catch (const std::exception& error) {
      throw FaultError(ClassifyFault(error));  // A rewrite may fail too.
    }
  }

  std::optional<Fallback> Loss() const override { return site_.gpu.lost(); }
  std::vector<Fallback> MovedOperators() const override { return site_.moved->steps(); }
  void ReleaseCaches() override { site_.gpu.ReleaseCaches(); }

 private:
  const Site site_;
};

}  // namespace

std::unique_ptr<Executor> MakeGpuExecutor(std::shared_ptr<const GpuBlueprint> blueprint, Gpu& gpu,
                                          const DeviceSet& devices, bool fallback_allowed) {
  return std::make_unique<GpuExecutor>(Site{std::move(blueprint), gpu, devices, fallback_allowed});
}

}  // namespace boxserve
