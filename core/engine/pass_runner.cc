#include "core/engine/pass_runner.h"

#include <algorithm>
#include <utility>

#include "core/base/log.h"
#include "core/base/text.h"

namespace boxserve {
namespace {

constexpr int kMostStuckRuns = 16;

Pass& AsPass(const std::unique_ptr<Job>& job) { return static_cast<Pass&>(*job); }

const ServedModel& ModelOf(const Batch& batch) { return *AsPass(batch.jobs.front()).task->served; }

// One image may be the cause, and must not take its neighbours with it.
Dispatcher::Reply RunAgainOneByOne(Batch& batch) {
  for (const auto& job : batch.jobs) job->alone = true;
  return nullptr;
}

Error ShuttingDown(const std::string& model) {
  return {Code::kUnavailable,
          "The server is shutting down, and model {} has stalled. Try another server.",
          Quoted(model)};
}

}  // namespace

// It has its own copies of the inputs, which share their pixels with the passes. So a pass can be
// answered, or run again elsewhere, while a run that has stalled still reads them.
class PassRunner::ModelRun : public BatchRun {
 public:
  void Execute(const std::stop_token& stop) noexcept override {
    if (error || on_gpu_that_was_left) return;
    started = Clock::now();
    try {
      std::vector<Input*> pointers;
      pointers.reserve(inputs.size());
      for (Input& input : inputs) pointers.push_back(&input);
      result = served->model->Run(device, pointers, {.cores = cores, .stop = stop});
    } catch (const std::exception&) {
      error = CurrentError();
    }
  }

  std::shared_ptr<const ServedModel> served;
  int device = 0;
  int cores = 1;
  std::vector<Input> inputs;
  Clock::time_point started;
  BatchResult result;
  std::optional<Error> error;  // Set beforehand if the batch is not to run.
  bool on_gpu_that_was_left = false;
};

PassRunner::PassRunner(Context context)
    : context_(std::move(context)),
      cpu_device_(static_cast<int>(context_.runtime.DeviceLanes().size()) - 1),
      fewest_cores_(
          std::max(1, context_.runtime.cores() / context_.runtime.DeviceLanes().back().per_target)),
      dispatcher_({.lanes = context_.runtime.DeviceLanes(),
                   .max_wait = context_.options.max_batch_wait,
                   .stall_timeout = context_.options.device.stall_timeout,
                   .drain_timeout = context_.options.drain_timeout},
                  {.prepare = [this](const Batch& batch) { return Prepare(batch); },
                   .conclude =
                       [this](Batch& batch, BatchRun& run) {
                         return Conclude(batch, static_cast<ModelRun&>(run));
                       },
                   .abandon = [this](Batch& batch, const auto& run) { return Abandon(batch, run); },
                   .shed =
                       [this](std::unique_ptr<Job> job) {
                         Pass& pass = AsPass(job);
                         pass.result().error = ReasonToShed(pass.task->request);
                         context_.finished(pass);
                       }}) {}

void PassRunner::StartDraining() {
  draining_ = true;
  dispatcher_.StartDraining();
}

// A lone request gets every core, and a crowd one each, which wastes less on synchronising.
int PassRunner::CoresFor(size_t batch_size) const {
  const int cores = context_.runtime.cores();
  const int share = cores * static_cast<int>(batch_size) / context_.admission.usage().passes;
  return std::clamp(share, fewest_cores_, cores);
}

std::optional<Error> PassRunner::Refusal(const Batch& batch) const {
  const auto is_futile = [](const auto& job) { return AsPass(job).task->stalled.load(); };
  if (std::ranges::all_of(batch.jobs, is_futile)) {
    return Error(Code::kCancelled, "Another part of this image has stalled the model.");
  }
  if (batch.device != cpu_device_) return std::nullopt;

  const ServedModel& served = ModelOf(batch);
  const StallRecord::Summary stalls = served.stalls->summary();
  // Or else each of its queued images could hold up the shutdown in turn.
  if (stalls.stalled_in_drain) return ShuttingDown(served.name);
  if (stalls.stuck >= kMostStuckRunsOfModel) {
    return Error(Code::kUnavailable,
                 "Model {} is out of service: {} of its runs stalled and cannot be stopped. "
                 "Replace the model, and restart the server.",
                 Quoted(served.name), stalls.stuck);
  }
  if (const int stuck = context_.stalls.summary().stuck; stuck >= kMostStuckRuns) {
    return Error(Code::kUnavailable, "{} runs stalled and cannot be stopped. Restart the server.",
                 stuck);
  }
  return std::nullopt;
}

std::shared_ptr<BatchRun> PassRunner::Prepare(const Batch& batch) const {
  auto run = std::make_shared<ModelRun>();
  run->served = AsPass(batch.jobs.front()).task->served;
  run->device = batch.device;
  run->cores = CoresFor(batch.jobs.size());
  for (const auto& job : batch.jobs) run->inputs.push_back(AsPass(job).input);
  run->error = Refusal(batch);
  run->on_gpu_that_was_left = batch.device != cpu_device_ && gpus_left_;
  return run;
}

Dispatcher::Reply PassRunner::Conclude(Batch& batch, ModelRun& run) const {
  // A run notes in its inputs what a replay has to know.
  for (size_t i = 0; i < run.inputs.size(); ++i) {
    AsPass(batch.jobs[i]).input = std::move(run.inputs[i]);
  }
  if (run.error) {
    const bool one_may_be_cause = run.error->code() == Code::kInternal && batch.jobs.size() > 1;
    return one_may_be_cause ? RunAgainOneByOne(batch) : Fail(batch, *run.error);
  }
  if (run.on_gpu_that_was_left) return LeaveGpu(batch);
  if (const auto* replay = std::get_if<Replay>(&run.result)) {
    return replay->on_cpu ? RunAgainOnCpu(batch) : nullptr;
  }

  auto& [found, execution] = std::get<BatchDone>(run.result);
  execution.batch_size = static_cast<int>(batch.jobs.size());
  run.served->stalls->AddSuccess();
  context_.observer.OnBatch(run.served->name, execution.device, execution.batch_size);
  for (size_t i = 0; i < batch.jobs.size(); ++i) {
    const Pass& pass = AsPass(batch.jobs[i]);
    Task::PassResult& result = pass.result();
    result.found = std::move(found.at(i));
    result.started = run.started;
    result.execution = execution;
    for (const Fallback& step : pass.input.replayed_after) {
      AddStep(result.execution.fallbacks, step);
    }
  }
  return Finish(batch);
}

Dispatcher::Reply PassRunner::Abandon(Batch& batch, const std::shared_ptr<const BatchRun>& run) {
  if (batch.device != cpu_device_) {
    log::Warning("A GPU holds up the shutdown, so GPUs get no more work");
    gpus_left_ = true;
    return LeaveGpu(batch);
  }
  const ServedModel& served = ModelOf(batch);
  const auto timeout = context_.options.device.stall_timeout;
  StallRecord::Stall stall = {
      .run = run, .stuck_from = Clock::now() + timeout, .in_drain = draining_};
  for (const auto& job : batch.jobs) {
    const Input& input = AsPass(job).input;
    stall.pixels += std::max(input.image.size.pixels(), input.shape.pixels());
  }
  served.stalls->AddStall(stall);
  context_.stalls.AddStall(stall);
  context_.observer.OnStall(served.name);
  log::Warning("Model {} has stalled, and its run is being stopped", Quoted(served.name));

  if (stall.in_drain) return Fail(batch, ShuttingDown(served.name));
  if (batch.jobs.size() > 1) return RunAgainOneByOne(batch);
  AsPass(batch.jobs.front()).task->stalled = true;
  return Fail(batch, Error(Code::kInternal,
                           "Model {} stalled on this image: it was stopped after {:g} s. If it is "
                           "only slow, raise --stall-timeout.",
                           Quoted(served.name), std::chrono::duration<double>(timeout).count()));
}

Dispatcher::Reply PassRunner::LeaveGpu(Batch& batch) const {
  if (!context_.options.device.fallback) return Fail(batch, ShuttingDown(ModelOf(batch).name));
  return RunAgainOnCpu(batch);
}

Dispatcher::Reply PassRunner::RunAgainOnCpu(Batch& batch) const {
  for (const auto& job : batch.jobs) job->pinned_device = cpu_device_;
  return nullptr;
}

Dispatcher::Reply PassRunner::Fail(Batch& batch, const Error& error) const {
  for (const auto& job : batch.jobs) AsPass(job).result().error = error;
  return Finish(batch);
}

Dispatcher::Reply PassRunner::Finish(Batch& batch) const {
  const auto jobs = std::make_shared<Jobs>(std::exchange(batch.jobs, {}));
  return [this, jobs] {
    for (const auto& job : *jobs) context_.finished(AsPass(job));
  };
}

}  // namespace boxserve
