#pragma once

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

namespace boxserve {

// What is known of one card, for all the models on it. Thread-safe.
class Gpu {
 public:
  // `options` and `policy` must outlive it. It does not touch the card yet.
  Gpu(std::unique_ptr<Accelerator> accelerator, const DeviceOptions& options,
      const FallbackPolicy& policy);

  const std::string& name() const { return hardware_.name; }
  Accelerator& accelerator() const { return *accelerator_; }
  std::mutex& compute() { return compute_; }
  std::shared_mutex& memory() { return memory_; }  // Shared by each batch that runs.
  DeviceInfo Info() const;
  bool Has(Precision precision) const;

  // Makes the card current on this thread. The first time it also caps its memory and tests each
  // operator against the CPU. Throws if the card is out of memory or poisoned; then try again.
  void Enter();

  // Starts the idle time after which the card's caches are given back.
  void MarkUsed();
  void ReleaseCaches();

  std::optional<Fallback> OperatorStep(ops::Op op) const;
  Fallback MoveOperator(ops::Op op, const std::string& reason);

  std::optional<Fallback> lost() const;
  void Retire(const std::string& reason);

  // Whether the card has been used, and has since stopped answering.
  bool IsPoisoned();

 private:
  void TestOperators();
  void ReleaseWhenIdle(const std::stop_token& stop);

  const std::unique_ptr<Accelerator> accelerator_;
  const DeviceInfo hardware_;
  const DeviceOptions& options_;
  const FallbackPolicy& policy_;
  std::mutex compute_;
  std::shared_mutex memory_;
  std::mutex testing_;
  std::atomic<bool> entered_ = false;
  bool tested_ = false;

  mutable std::mutex mutex_;
  std::map<ops::Op, Fallback> moved_operators_;
  std::optional<Fallback> lost_;
  std::optional<std::chrono::steady_clock::time_point> last_used_;  // Unset once caches are free.
  std::condition_variable_any used_;
  std::jthread janitor_;
};

}  // namespace boxserve
