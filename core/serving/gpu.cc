#include "core/serving/gpu.h"

#include <algorithm>

#include "core/base/log.h"
#include "core/devices/fault.h"
#include "core/ops/registry.h"

namespace boxserve {

Gpu::Gpu(std::unique_ptr<Accelerator> accelerator, const DeviceOptions& options,
         const FallbackPolicy& policy)
    : accelerator_(std::move(accelerator)),
      hardware_(accelerator_->Describe()),
      options_(options),
      policy_(policy) {
  if (options.gpu_idle_release.count() > 0) {
    janitor_ = std::jthread([this](const std::stop_token& stop) { ReleaseWhenIdle(stop); });
  }
}

DeviceInfo Gpu::Info() const {
  DeviceInfo info = hardware_;
  if (const auto step = lost()) {
    info.state = DeviceState::kLost;
    info.reason = step->reason;
  }
  for (size_t i = 0; i < ops::kOpNames.size(); ++i) {
    const auto step = OperatorStep(static_cast<ops::Op>(i));
    info.operators.push_back({std::string(ops::kOpNames.at(i)), !step, step ? step->reason : ""});
  }
  return info;
}

bool Gpu::Has(Precision precision) const {
  return precision == Precision::kFp32 || std::ranges::count(hardware_.precisions, precision) > 0;
}

void Gpu::Enter() {
  entered_ = true;
  accelerator_->BindThread();
  const std::scoped_lock lock(testing_);
  if (tested_) return;
  if (options_.gpu_memory_limit_bytes > 0) {
    accelerator_->LimitMemory(options_.gpu_memory_limit_bytes);
  }
  MarkUsed();
  TestOperators();
  tested_ = true;
}

void Gpu::TestOperators() {
  for (size_t i = 0; i < ops::kOpNames.size(); ++i) {
    const auto op = static_cast<ops::Op>(i);
    try {
      if (const auto difference = ops::SelfTest(op, accelerator_->torch_device())) {
        MoveOperator(op, "it disagrees with the CPU in the self-test: " + *difference);
      }
    } catch (const std::exception& error) {
      const Fault fault = ClassifyFault(error);
      // Neither says anything about the operator.
      if (fault.kind == FaultKind::kOutOfMemory || fault.kind == FaultKind::kSticky) throw;
      if (IsPoisoned()) throw;
      MoveOperator(op, fault.reason);
    }
  }
}

std::optional<Fallback> Gpu::OperatorStep(ops::Op op) const {
  const std::scoped_lock lock(mutex_);
  const auto found = moved_operators_.find(op);
  return found == moved_operators_.end() ? std::nullopt : std::optional(found->second);
}

Fallback Gpu::MoveOperator(ops::Op op, const std::string& reason) {
  const std::scoped_lock lock(mutex_);
  const auto [entry, added] = moved_operators_.try_emplace(
      op, Fallback{FallbackKind::kOperatorOnCpu, name(), std::string(ops::Name(op)), reason});
  if (added) policy_.Report(entry->second);
  return entry->second;
}

std::optional<Fallback> Gpu::lost() const {
  const std::scoped_lock lock(mutex_);
  return lost_;
}

void Gpu::Retire(const std::string& reason) {
  const std::scoped_lock lock(mutex_);
  if (lost_) return;
  lost_ = {.kind = FallbackKind::kDeviceLost, .device = name(), .reason = reason};
  policy_.Report(*lost_);
}

bool Gpu::IsPoisoned() { return entered_ && !accelerator_->Responds(); }

void Gpu::MarkUsed() {
  const std::scoped_lock lock(mutex_);
  if (!std::exchange(last_used_, std::chrono::steady_clock::now())) used_.notify_one();
}

void Gpu::ReleaseCaches() {
  if (lost()) return;
  try {
    accelerator_->ReleaseCaches();
    log::Debug("Released the memory cached on {}", name());
  } catch (const std::exception& error) {
    // It covers every card of the process, so it also fails when another one is poisoned.
    log::Debug("Cannot release the memory cached on {}: {}", name(), ClassifyFault(error).reason);
  }
}

void Gpu::ReleaseWhenIdle(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (used_.wait(lock, stop, [&] { return last_used_.has_value(); })) {
    const auto used = *last_used_;
    used_.wait_until(lock, stop, used + options_.gpu_idle_release, [] { return false; });
    if (stop.stop_requested()) return;
    if (last_used_ != used) continue;
    last_used_.reset();
    lock.unlock();
    ReleaseCaches();
    lock.lock();
  }
}

}  // namespace boxserve
