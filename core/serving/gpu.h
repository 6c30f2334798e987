#pragma once

#include <atomic>
#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <shared_mutex>
#include <thread>

#include "core/api/options.h"
#include "core/devices/accelerator.h"
#include "core/ladder/fallback_policy.h"
#include "core/ops/placement.h"
#include "core/scheduling/device_threads.h"

namespace boxserve {

// One GPU, and what is known of it for all the models on it. Thread-safe.
class Gpu {
 public:
  using Queue = DeviceThreads::Queue;
  using Work = DeviceThreads::Work;

  // It does not touch the GPU yet.
  Gpu(std::unique_ptr<Accelerator> accelerator, DeviceOptions options,
      const FallbackPolicy& policy);

  const std::string& name() const { return hardware_.name; }
  DeviceInfo Info() const;
  bool Has(Precision precision) const;
  bool PrefersChannelsLast(Precision precision) const;

  // For work that Run runs.
  Accelerator& accelerator() const { return *accelerator_; }

  // Shared by each batch that is on the GPU.
  std::shared_mutex& memory() { return memory_; }

  // Runs `work` on one of the GPU's threads, and throws what it throws. Before the first work it
  // tests each operator against the CPU. If the GPU is lost, or hangs and so is retired, it throws
  // a sticky FaultError and does not wait.
  void Run(Queue queue, const std::stop_token& stop, Work work);

  void ReleaseCaches();

  std::optional<Fallback> OperatorStep(ops::Op op) const;
  Fallback MoveOperator(ops::Op op, const std::string& reason);

  std::optional<Fallback> lost() const;
  void Retire(const std::string& reason);

  // Whether the GPU has been used, and has since stopped answering.
  bool IsPoisoned();

  // Whether work that it was retired in the middle of has still not come back.
  bool HoldsThread() const { return threads_.busy(); }

 private:
  void Await(Queue queue, const std::stop_token& stop, Work work);
  void LimitMemory();
  void TestOperatorsOnce();
  void MarkUsed();
  void ReleaseWhenIdle(const std::stop_token& stop);

  const std::unique_ptr<Accelerator> accelerator_;
  const DeviceInfo hardware_;
  const DeviceOptions options_;
  const FallbackPolicy policy_;
  std::shared_mutex memory_;
  std::atomic<bool> entered_ = false;
  std::mutex testing_;
  bool tested_ = false;

  mutable std::mutex mutex_;
  std::map<ops::Op, Fallback> moved_operators_;
  std::optional<Fallback> lost_;
  std::optional<std::chrono::steady_clock::time_point> last_used_;  // Unset once caches are free.
  std::condition_variable_any used_;

  DeviceThreads threads_;
  std::jthread idle_watcher_;
};

}  // namespace boxserve
