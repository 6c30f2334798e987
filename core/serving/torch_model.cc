#include "core/serving/torch_model.h"

#include <algorithm>

#include "core/base/log.h"
#include "core/base/text.h"

namespace boxserve {
namespace {

// On a CPU a batch is no faster than its pictures side by side, and makes each wait for all.
constexpr int kDefaultCpuBatch = 1;
constexpr int kDefaultGpuBatch = 8;

}  // namespace

TorchModel::TorchModel(std::string name, const std::filesystem::path& file,
                       const ModelConfig& config, const Context& context)
    : name_(std::move(name)), policy_(context.policy), replicas_(context.devices.gpus().size()) {
  UseCores(context.cores);
  Load(file, config);

  const DeviceSet::Selection selection = context.devices.Select(name_, config.devices);
  cpu_wanted_ = selection.cpu;
  standing_steps_ = selection.skipped;
  if (selection.gpus.empty() && config.precision.value_or(Precision::kFp32) != Precision::kFp32) {
    standing_steps_.push_back({FallbackKind::kPrecisionLowered, "cpu",
                               std::string(Name(*config.precision)),
                               "the CPU runs models in fp32"});
    policy_.Take(name_, standing_steps_.back());
  }

  const int asked = config.max_batch.value_or(context.options.max_batch);
  const int usual = selection.gpus.empty() ? kDefaultCpuBatch : kDefaultGpuBatch;
  const BatchLimit limit = FindBatchLimit(tuned_.cpu, asked > 0 ? asked : usual);
  spec_.notes.push_back(limit.note);
  if (limit.size < asked) log::Info("Model {}: {}", Quoted(name_), limit.note);
  cpu_max_batch_ = asked > 0 ? limit.size : kDefaultCpuBatch;

  const GpuReplica::Setup setup = {
      .model = name_,
      .tuned = tuned_,
      .devices = context.devices,
      .policy = policy_,
      .precision = config.precision.value_or(context.options.precision),
      .max_batch = limit.size,
      .retry_interval = context.options.gpu_retry_interval};
  for (const int device : selection.gpus) {
    replicas_[device] = std::make_unique<GpuReplica>(*context.devices.gpus()[device], setup);
  }
  if (selection.gpus.empty()) {
    tuned_.portable = {};
    tuned_.reference = {};
  }
}

void TorchModel::Load(const std::filesystem::path& file, const ModelConfig& config) {
  ScriptFile script(file);
  file_bytes_ = static_cast<int64_t>(std::filesystem::file_size(file));
  for (const std::string& note : script.notes()) log::Info("Model {}: {}", Quoted(name_), note);
  tuned_ = Tune(name_, script, RecogniseFamily(script, config));
  spec_ = tuned_.cpu.family->spec;
  spec_.notes.insert(spec_.notes.end(), script.notes().begin(), script.notes().end());
  spec_.notes.insert(spec_.notes.end(), tuned_.notes.begin(), tuned_.notes.end());
}

std::vector<Capacity> TorchModel::Capacities() const {
  std::vector<Capacity> capacities;
  capacities.reserve(replicas_.size() + 1);
  for (const auto& replica : replicas_) {
    capacities.push_back(replica ? replica->capacity() : Capacity());
  }
  const bool no_gpu = std::ranges::none_of(capacities, &Capacity::takes_work);
  capacities.push_back({cpu_max_batch_, cpu_wanted_ || no_gpu});
  return capacities;
}

std::vector<ReplicaInfo> TorchModel::Replicas() const {
  std::vector<ReplicaInfo> replicas;
  for (const auto& replica : replicas_) {
    if (auto info = replica ? replica->Info() : std::nullopt) replicas.push_back(*std::move(info));
  }
  if (cpu_wanted_ || (policy_.allowed() && Capacities().back().takes_work)) {
    replicas.push_back({"cpu", Precision::kFp32, cpu_max_batch_});
  }
  return replicas;
}

std::vector<Fallback> TorchModel::Fallbacks() const {
  std::vector<Fallback> steps = standing_steps_;
  for (const auto& replica : replicas_) {
    if (replica) std::ranges::move(replica->Steps(), std::back_inserter(steps));
  }
  return steps;
}

std::vector<Fallback> TorchModel::Obstacles() const {
  std::vector<Fallback> steps = standing_steps_;
  for (const auto& replica : replicas_) {
    if (auto step = replica ? replica->Obstacle() : std::nullopt) steps.push_back(*std::move(step));
  }
  return steps;
}

Input TorchModel::Prepare(Image image) const {
  return tuned_.cpu.family->Prepare(std::move(image));
}

std::variant<BatchDone, Replay> TorchModel::Run(int device, Inputs inputs,
                                                const RunOptions& options) {
  UseCores(options.cores);
  auto result = device < std::ssize(replicas_) ? replicas_[device]->Run(inputs) : RunOnCpu(inputs);
  if (auto* done = std::get_if<BatchDone>(&result)) {
    for (const Fallback& step : Obstacles()) AddStep(done->execution.fallbacks, step);
  }
  return result;
}

BatchDone TorchModel::RunOnCpu(Inputs inputs) {
  if (!cpu_wanted_ && !policy_.allowed()) throw FallbackPolicy::Refusal(Obstacles().at(0));

  BatchDone done{.execution = {.device = "cpu"}};
  try {
    done.found = tuned_.cpu.Run(inputs, done.execution.times);
  } catch (const std::exception& error) {
    throw Error(Code::kInternal, "The model failed on this picture: {}",
                ClassifyFault(error).reason);
  }
  for (Input* input : inputs) {
    if (!input->suspected) continue;
    if (detour_logged_.exchange(true)) {
      policy_.Repeat(name_, *input->suspected);
    } else {
      policy_.Take(name_, *input->suspected);
    }
    input->replayed_after.push_back(*input->suspected);
  }
  return done;
}

}  // namespace boxserve
