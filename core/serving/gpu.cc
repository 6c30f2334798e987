#include "core/serving/gpu.h"

#include <algorithm>

#include "core/base/log.h"
#include "core/devices/classify_fault.h"
#include "core/ops/self_test.h"
#include "core/serving/cpu_threads.h"

namespace boxserve {

Gpu::Gpu(std::unique_ptr<Accelerator> accelerator, DeviceOptions options,
         const FallbackPolicy& policy)
    : accelerator_(std::move(accelerator)),
      hardware_(accelerator_->Describe()),
      options_(std::move(options)),
      policy_(policy),
      threads_(options_.stall_timeout) {
  if (options_.gpu_idle_release.count() > 0) {
    idle_watcher_ = std::jthread([this](const std::stop_token& stop) { ReleaseWhenIdle(stop); });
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
  return std::ranges::count(hardware_.precisions, precision) > 0;
}

bool Gpu::PrefersChannelsLast(Precision precision) const {
  switch (options_.gpu_layout) {
    case GpuLayout::kAuto: return UsesTensorCores(accelerator_->capability(), precision);
    case GpuLayout::kChannelsFirst: return false;
    case GpuLayout::kChannelsLast: return true;
  }
  return false;
}

void Gpu::Await(Queue queue, const std::stop_token& stop, Work work) {
  const DeviceThreads::Outcome outcome = threads_.Run(queue, stop, std::move(work));
  if (outcome == DeviceThreads::Outcome::kDone) return;
  if (outcome == DeviceThreads::Outcome::kHung) {
    Retire(fmt::format("it has not answered for {:g} s (--stall-timeout)",
                       std::chrono::duration<double>(options_.stall_timeout).count()));
  }
  throw FaultError({FaultKind::kSticky, lost().value().reason});
}

void Gpu::Run(Queue queue, const std::stop_token& stop, Work work) {
  Await(queue, stop, [this, work = std::move(work)](const std::stop_token& own_stop) {
    UseCores(1);  // For the little that these threads do on the CPU.
    entered_ = true;
    MarkUsed();
    accelerator_->BindThread();
    LimitMemory();
    TestOperatorsOnce();
    work(own_stop);
    MarkUsed();
  });
}

// Each time, since what other programs leave free changes.
void Gpu::LimitMemory() {
  int64_t limit = options_.gpu_memory_limit_bytes;
  if (const std::optional<int64_t> room = accelerator_->BytesBeforeSpilling()) {
    limit = std::clamp<int64_t>(*room, 1, limit > 0 ? limit : hardware_.memory_bytes);
  }
  if (limit > 0) accelerator_->LimitMemory(limit);
}

void Gpu::TestOperatorsOnce() {
  const std::scoped_lock lock(testing_);
  if (tested_) return;
  for (size_t i = 0; i < ops::kOpNames.size(); ++i) {
    const auto op = static_cast<ops::Op>(i);
    try {
      if (const auto difference = ops::SelfTest(op, accelerator_->torch_device())) {
        MoveOperator(op, "it disagrees with the CPU in the self-test: " + *difference);
      }
    } catch (const std::exception& error) {
      const Fault fault = ClassifyFault(error);
      // These say nothing about the operator, and the next work tests it again.
      if (fault.kind == FaultKind::kOutOfMemory || fault.kind == FaultKind::kSticky) throw;
      if (!accelerator_->Responds()) throw;
      MoveOperator(op, fault.reason);
    }
  }
  tested_ = true;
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
  if (added && !lost_) policy_.Report(entry->second);
  return entry->second;
}

std::optional<Fallback> Gpu::lost() const {
  const std::scoped_lock lock(mutex_);
  return lost_;
}

void Gpu::Retire(const std::string& reason) {
  {
    const std::scoped_lock lock(mutex_);
    if (lost_) return;
    lost_ = {.kind = FallbackKind::kDeviceLost, .device = name(), .reason = reason};
    policy_.Report(*lost_);
  }
  threads_.Abandon();
}

bool Gpu::IsPoisoned() {
  if (!entered_) return false;
  const auto responds = std::make_shared<bool>();
  try {
    Await(Queue::kCompute, {},
          [this, responds](const std::stop_token&) { *responds = accelerator_->Responds(); });
  } catch (const FaultError&) {
    return true;
  }
  return !*responds;
}

void Gpu::MarkUsed() {
  const std::scoped_lock lock(mutex_);
  if (!last_used_) used_.notify_one();
  last_used_ = std::chrono::steady_clock::now();
}

void Gpu::ReleaseCaches() {
  try {
    Await(Queue::kCompute, {}, [this](const std::stop_token&) {
      accelerator_->BindThread();
      accelerator_->ReleaseCaches();
    });
    log::Debug("Released the memory cached on {}", name());
  } catch (const std::exception& error) {
    // It covers every GPU of the process, so it also fails when another one is poisoned.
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
