#include "core/ladder/replica.h"

#include <utility>

#include "core/base/log.h"
#include "core/base/text.h"

namespace boxserve {

template <typename Question>
auto Replica::Ask(Question question) const {
  const std::optional<Fallback> loss = executor_->Loss();
  const std::scoped_lock lock(mutex_);
  if (loss && ladder_.state() != ReplicaState::kLost) ladder_.OnLost(*loss);
  return std::invoke(question, std::as_const(ladder_));
}

Replica::Replica(std::string model, std::unique_ptr<Executor> executor,
                 const Ladder::Options& options, const FallbackPolicy& policy,
                 const std::stop_token& stop)
    : model_(std::move(model)),
      device_(options.device),
      executor_(std::move(executor)),
      policy_(policy),
      ladder_(options) {
  const std::scoped_lock stepping(stepping_);
  Place(stop);
  CheckSizes(options.max_batch, /*at_load=*/true, stop);
  if (state() == ReplicaState::kLost && !policy_.allowed()) {
    throw FallbackPolicy::Refusal(*Obstacle());
  }
}

ReplicaState Replica::state() const { return Ask(&Ladder::state); }

std::optional<Fallback> Replica::Obstacle() const {
  return Ask([](const Ladder& ladder) { return ladder.Obstacle(Clock::now()); });
}

Capacity Replica::capacity() const {
  return Ask([](const Ladder& ladder) {
    return Capacity{ladder.max_batch(), !ladder.Obstacle(Clock::now())};
  });
}

std::optional<ReplicaInfo> Replica::Info() const {
  return Ask([&](const Ladder& ladder) -> std::optional<ReplicaInfo> {
    const std::optional<Fallback> obstacle = ladder.Obstacle(Clock::now());
    if (obstacle && obstacle->kind != FallbackKind::kOutOfMemory) return std::nullopt;
    return ReplicaInfo{device_, ladder.plan().precision, ladder.max_batch()};
  });
}

std::vector<Fallback> Replica::Steps() const {
  std::vector<Fallback> steps = Ask(&Ladder::steps);
  if (state() == ReplicaState::kLost) return steps;
  for (const Fallback& step : executor_->MovedOperators()) steps.push_back(step);
  return steps;
}

// The event happens to a copy first, so that a step which the policy refuses changes nothing.
void Replica::Apply(const std::function<std::optional<Fallback>(Ladder&)>& event) {
  Ladder next = Ask([](const Ladder& ladder) { return ladder; });
  if (const std::optional<Fallback> step = event(next)) policy_.Take(model_, *step);
  const std::scoped_lock lock(mutex_);
  ladder_ = std::move(next);
}

void Replica::Note(const std::function<void(Ladder&)>& event) {
  const std::scoped_lock lock(mutex_);
  event(ladder_);
}

void Replica::Place(const std::stop_token& stop) {
  placed_ = {};
  while (!placed_.model && !Obstacle()) {
    const Plan plan = Ask(&Ladder::plan);
    try {
      placed_ = {executor_->Place(plan, stop), plan};
      Note(&Ladder::OnPlaced);
    } catch (const FaultError& error) {
      executor_->ReleaseCaches();
      Apply([&](Ladder& ladder) { return ladder.OnPlanFailed(plan, error.fault(), Clock::now()); });
      if (state() != ReplicaState::kUnplaced) return;
    }
  }
}

void Replica::CheckSizes(int images, bool at_load, const std::stop_token& stop) {
  // Fixed, and before any step below, so that a size which fails is not due again in this call.
  const Clock::time_point asked = Clock::now();
  while (placed_.model && !Obstacle()) {
    const std::optional<int> size =
        Ask([&](const Ladder& ladder) { return ladder.SizeToCheck(images, asked); });
    if (!size) return;
    try {
      placed_.model->CheckBatch(*size, stop);
      Note([&](Ladder& ladder) { ladder.OnSizePassed(*size); });
    } catch (const FaultError& error) {
      executor_->ReleaseCaches();
      // Memory may be short only for the moment, so such a size is left for its first use.
      if (at_load && MayLackMemory(error.fault())) return;
      Apply(
          [&](Ladder& ladder) { return ladder.OnSizeFailed(*size, error.fault(), Clock::now()); });
    }
  }
}

// Empty if the device takes no work. One that was full at load gets the model here.
Replica::Placed Replica::ReadyFor(int images, const std::stop_token& stop) {
  const std::scoped_lock stepping(stepping_);
  if (!placed_.model) Place(stop);
  CheckSizes(images, /*at_load=*/false, stop);
  if (Obstacle()) return {};
  // Read under this lock, since another lane may go on to check larger batches on another model.
  return {placed_.model, placed_.plan, Ask(&Ladder::max_batch)};
}

BatchDone Replica::RunPlaced(PlacedModel& model, Inputs inputs, const RunOptions& options) {
  const int images = static_cast<int>(inputs.size());
  const int padded = Ask([&](const Ladder& ladder) { return ladder.PaddedSize(images); });
  try {
    return model.Run(inputs, {options, padded});
  } catch (const FaultError& error) {
    if (images > 1 || !MayLackMemory(error.fault())) throw;
  }
  // Another batch may be what fills the device, and that is no reason to leave it.
  return model.Run(inputs, {options, padded, /*device_to_itself=*/true});
}

BatchResult Replica::Run(Inputs inputs, const RunOptions& options) {
  const int images = static_cast<int>(inputs.size());
  const Placed placed = ReadyFor(images, options.stop);
  // A device that is still too full for the model must not be offered the same batch at once.
  if (!placed.model) return Replay{.on_cpu = state() != ReplicaState::kLost};
  if (images > placed.max_batch) return Replay{};

  BatchDone done;
  try {
    done = RunPlaced(*placed.model, inputs, options);
  } catch (const FaultError& error) {
    const std::scoped_lock stepping(stepping_);
    return Recover(error.fault(), inputs, placed.plan, options.stop);
  }
  if (state() == ReplicaState::kCoolingDown) EndCoolDown();

  Execution& execution = done.execution;
  execution.device = device_;
  execution.precision = placed.plan.precision;
  const std::vector<Fallback> steps = Ask(&Ladder::steps);
  execution.fallbacks.insert(execution.fallbacks.begin(), steps.begin(), steps.end());
  return done;
}

void Replica::EndCoolDown() {
  const std::scoped_lock stepping(stepping_);
  if (!placed_.model || state() != ReplicaState::kCoolingDown) return;
  Note([](Ladder& ladder) { ladder.OnBatchServed(Clock::now()); });
  if (state() != ReplicaState::kServing) return;
  log::Info("Model {} runs on {} again", Quoted(model_), device_);
}

Replay Replica::Recover(const Fault& fault, Inputs inputs, const Plan& plan,
                        const std::stop_token& stop) {
  const int images = static_cast<int>(inputs.size());
  switch (fault.kind) {
    case FaultKind::kOutOfMemory:
    case FaultKind::kLibrary:
      executor_->ReleaseCaches();
      Apply(
          [&](Ladder& ladder) { return ladder.OnOutOfMemory(images, fault.reason, Clock::now()); });
      if (images > 1) return {};
      for (const Fallback& step : Ask(&Ladder::steps)) {
        if (step.kind == FallbackKind::kOutOfMemory) AddStep(inputs[0]->replayed_after, step);
      }
      return {.on_cpu = true};

    case FaultKind::kSticky:
      if (!policy_.allowed()) throw FallbackPolicy::Refusal(Obstacle().value());
      // One of these images may have set off the fault, and must not be offered to the next GPU.
      return {.on_cpu = true};

    case FaultKind::kNotDevice:
    case FaultKind::kHostOutOfMemory:
      if (images > 1 || !policy_.allowed()) {
        throw Error(Code::kInternal, "The model failed on this image, on {}: {}", device_,
                    fault.reason);
      }
      // A branch that the check at load never took may mix devices. Only the CPU can tell.
      inputs[0]->suspected = {FallbackKind::kModelMoved, device_, "", fault.reason};
      return {.on_cpu = true};

    case FaultKind::kNoKernel:
    case FaultKind::kNoAttentionKernel:
    case FaultKind::kNoPrecision:
    case FaultKind::kWrongResult:
      Apply([&](Ladder& ladder) { return ladder.OnPlanFailed(plan, fault, Clock::now()); });
      if (state() != ReplicaState::kServing) Place(stop);
      return {};
  }
  return {};
}

}  // namespace boxserve
