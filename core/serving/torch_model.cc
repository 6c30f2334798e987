#include "core/serving/torch_model.h"

#include <algorithm>

#include "core/base/log.h"
#include "core/base/text.h"
#include "core/devices/classify_fault.h"
#include "core/serving/cpu_executor.h"
#include "core/serving/cpu_threads.h"
#include "core/serving/gpu_executor.h"

namespace boxserve {
namespace {

// On a CPU a batch is no faster than its images side by side, and makes each wait for all.
constexpr int kDefaultCpuBatch = 1;
constexpr int kDefaultGpuBatch = 8;

Calibration CalibrationFor(const ModelConfig& config, const Tuned& tuned) {
  try {
    return config.read_calibration();
  } catch (const Error&) {
    if (tuned.own_scales.empty()) throw;
    return tuned.own_scales;
  }
}

}  // namespace

TorchModel::TorchModel(std::string name, const std::filesystem::path& file,
                       const ModelConfig& config, const Context& context,
                       const std::stop_token& stop)
    : name_(std::move(name)), policy_(context.policy), gpus_(context.devices.gpus().size()) {
  UseCores(context.cores);
  Tuned tuned = Load(file, config, stop);

  const DeviceSet::Selection selection = context.devices.Select(name_, config.devices);
  cpu_wanted_ = selection.cpu;
  standing_steps_ = selection.skipped;
  const Precision precision = config.precision.value_or(context.options.precision);
  Precision cpu_precision = Precision::kFp32;
  if (precision == Precision::kInt8 && (cpu_wanted_ || selection.gpus.empty())) {
    cpu_precision = TryInt8(config, tuned, stop);
  } else if (selection.gpus.empty() && config.precision.value_or(cpu_precision) != cpu_precision) {
    StepToFp32OnCpu(precision, "the CPU runs models in fp32 or int8");
  }

  const int asked = config.max_batch.value_or(context.options.max_batch);
  const int usual = selection.gpus.empty() ? kDefaultCpuBatch : kDefaultGpuBatch;
  const BatchLimit limit = FindBatchLimit(tuned.cpu, asked > 0 ? asked : usual, stop);
  spec_.notes.push_back(limit.note);
  if (limit.size < asked) log::Info("Model {}: {}", Quoted(name_), limit.note);

  memory_bytes_ = tuned.cpu.network->MemoryBytes();
  cpu_ = std::make_unique<Replica>(
      name_, MakeCpuExecutor(tuned.cpu),
      Ladder::Options{.device = "cpu",
                      .precision = cpu_precision,
                      .max_batch = asked > 0 ? limit.size : kDefaultCpuBatch},
      policy_, stop);
  if (selection.gpus.empty()) return;
  AddGpuReplicas(selection.gpus, std::move(tuned),
                 {.precision = precision,
                  .max_batch = limit.size,
                  .cool_down = context.options.gpu_retry_interval},
                 context, stop);
}

Tuned TorchModel::Load(const std::filesystem::path& file, const ModelConfig& config,
                       const std::stop_token& stop) {
  const std::unique_ptr<Source> source = OpenSource(file, stop);
  for (const std::string& note : source->notes) log::Info("Model {}: {}", Quoted(name_), note);
  family_ = RecogniseFamily(*source, config);
  Tuned tuned = Tune(name_, *source, family_, stop);
  spec_ = family_->spec;
  spec_.notes.insert(spec_.notes.end(), source->notes.begin(), source->notes.end());
  spec_.notes.insert(spec_.notes.end(), tuned.notes.begin(), tuned.notes.end());
  return tuned;
}

void TorchModel::StepToFp32OnCpu(Precision from, std::string reason) {
  standing_steps_.push_back(
      {FallbackKind::kPrecisionLowered, "cpu", std::string(Name(from)), std::move(reason)});
  policy_.Take(name_, standing_steps_.back());
}

Precision TorchModel::TryInt8(const ModelConfig& config, Tuned& tuned,
                              const std::stop_token& stop) {
  try {
    auto [predictor, note] = InInt8(tuned, CalibrationFor(config, tuned), stop);
    tuned.cpu = std::move(predictor);
    spec_.notes.push_back(std::move(note));
    return Precision::kInt8;
  } catch (const std::exception& error) {
    StepToFp32OnCpu(Precision::kInt8, ClassifyFault(error).reason);
    return Precision::kFp32;
  }
}

void TorchModel::AddGpuReplicas(const std::vector<int>& gpus, Tuned tuned, Ladder::Options options,
                                const Context& context, const std::stop_token& stop) {
  const auto blueprint = std::make_shared<GpuBlueprint>(name_, tuned.portable);
  blueprint->references[0] = std::move(tuned.reference);
  if (options.max_batch > 1) {
    blueprint->references[1] = tuned.portable.SampleOf(tuned.portable.Probe(1), {.stop = stop});
  }
  memory_bytes_ += tuned.portable.network->MemoryBytes();
  for (const int device : gpus) {
    Gpu& gpu = *context.devices.gpus()[device];
    options.device = gpu.name();
    gpus_[device] = std::make_unique<Replica>(
        name_, MakeGpuExecutor(blueprint, gpu, context.devices, policy_.allowed()), options,
        policy_, stop);
  }
}

std::vector<Capacity> TorchModel::Capacities() const {
  std::vector<Capacity> capacities;
  capacities.reserve(gpus_.size() + 1);
  for (const auto& gpu : gpus_) capacities.push_back(gpu ? gpu->capacity() : Capacity());
  const bool no_gpu = std::ranges::none_of(capacities, &Capacity::takes_work);
  capacities.push_back({cpu_->capacity().max_batch, cpu_wanted_ || no_gpu});
  return capacities;
}

std::vector<ReplicaInfo> TorchModel::Replicas() const {
  std::vector<ReplicaInfo> replicas;
  for (const auto& gpu : gpus_) {
    if (auto info = gpu ? gpu->Info() : std::nullopt) replicas.push_back(*std::move(info));
  }
  if (cpu_wanted_ || (policy_.allowed() && Capacities().back().takes_work)) {
    replicas.push_back(*cpu_->Info());
  }
  return replicas;
}

std::vector<Fallback> TorchModel::Fallbacks() const {
  std::vector<Fallback> steps = standing_steps_;
  for (const auto& gpu : gpus_) {
    if (gpu) std::ranges::move(gpu->Steps(), std::back_inserter(steps));
  }
  return steps;
}

std::vector<Fallback> TorchModel::Obstacles() const {
  std::vector<Fallback> steps = standing_steps_;
  for (const auto& gpu : gpus_) {
    if (auto step = gpu ? gpu->Obstacle() : std::nullopt) steps.push_back(*std::move(step));
  }
  return steps;
}

BatchResult TorchModel::Run(int device, Inputs inputs, const RunOptions& options) {
  UseCores(options.cores);
  BatchResult result =
      device < std::ssize(gpus_) ? gpus_[device]->Run(inputs, options) : RunOnCpu(inputs, options);
  if (auto* done = std::get_if<BatchDone>(&result)) {
    for (const Fallback& step : Obstacles()) AddStep(done->execution.fallbacks, step);
  }
  return result;
}

BatchResult TorchModel::RunOnCpu(Inputs inputs, const RunOptions& options) {
  if (!cpu_wanted_ && !policy_.allowed()) throw FallbackPolicy::Refusal(Obstacles().at(0));
  BatchResult result = cpu_->Run(inputs, options);

  // The CPU has served what a GPU failed on, so the fault was that GPU's after all.
  for (Input* input : inputs) {
    if (!input->suspected) continue;
    const bool logged_before = suspicion_logged_.exchange(true);
    if (logged_before) {
      policy_.Repeat(name_, *input->suspected);
    } else {
      policy_.Take(name_, *input->suspected);
    }
    input->replayed_after.push_back(*input->suspected);
  }
  return result;
}

}  // namespace boxserve
