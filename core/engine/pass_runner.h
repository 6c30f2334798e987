#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "core/api/observer.h"
#include "core/engine/task.h"
#include "core/scheduling/dispatcher.h"
#include "core/scheduling/stall_record.h"

namespace boxserve {

// Runs passes on their models, and settles what becomes of a batch that fails or stalls.
// Thread-safe.
class PassRunner {
 public:
  struct Context {
    const EngineOptions& options;
    const Runtime& runtime;  // It must have started.
    Observer& observer;
    const Admission& admission;
    StallRecord& stalls;                  // Of all models together.
    std::function<void(Pass&)> finished;  // Called once for each pass, with its result set.
  };

  explicit PassRunner(Context context);

  void Submit(Jobs passes) { dispatcher_.Submit(std::move(passes)); }
  void StartDraining();

 private:
  class ModelRun;

  std::shared_ptr<BatchRun> Prepare(const Batch& batch) const;
  Dispatcher::Reply Conclude(Batch& batch, ModelRun& run) const;
  Dispatcher::Reply Abandon(Batch& batch, const std::shared_ptr<const BatchRun>& run);
  Dispatcher::Reply LeaveGpu(Batch& batch) const;
  Dispatcher::Reply RunAgainOnCpu(Batch& batch) const;
  Dispatcher::Reply Finish(Batch& batch) const;
  Dispatcher::Reply Fail(Batch& batch, const Error& error) const;
  std::optional<Error> Refusal(const Batch& batch) const;
  int CoresFor(size_t batch_size) const;

  const Context context_;
  const int cpu_device_;
  const int fewest_cores_;
  std::atomic<bool> draining_ = false;
  std::atomic<bool> gpus_left_ = false;  // One held up the drain, so the CPU does the rest.
  Dispatcher dispatcher_;
};

}  // namespace boxserve
