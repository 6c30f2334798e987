#pragma once

#include <atomic>
#include <memory>
#include <thread>
#include <vector>

#include "core/api/observer.h"
#include "core/repository/catalog.h"
#include "core/scheduling/abandonable_thread.h"

namespace boxserve {

// Carries out the catalog's loads, and frees the models that it has retired. Each load has a thread
// of its own. They go one at a time, but one that is slow is overtaken, and in the end given up.
class Loader {
 public:
  // All but the runtime must outlive the loader.
  Loader(const EngineOptions& options, Catalog& catalog, std::shared_ptr<Runtime> runtime,
         Observer& observer);
  ~Loader();

  // So many loads were given up and never came back that it starts no more. Thread-safe.
  bool out_of_threads() const;

 private:
  struct Load {
    LoadOrder order;
    Clock::time_point started;
    std::shared_ptr<LoadResult> result;  // Its thread's, until that has ended.
    std::unique_ptr<AbandonableThread> thread;
  };

  void Run(const std::stop_token& stop);
  void Supervise(Load& load);
  void Abandon(Load& load);
  void Conclude(const LoadOrder& order, Clock::duration took, LoadResult result);
  void FreeUnusedModels();
  bool MayStartAnother() const;
  void Start(const LoadOrder& order);

  const EngineOptions& options_;
  const LoadTimeouts timeouts_;
  Catalog& catalog_;
  const std::shared_ptr<Runtime> runtime_;
  Observer& observer_;
  std::vector<Load> running_;  // Oldest first.
  std::vector<Load> abandoned_;
  std::atomic<size_t> abandoned_count_ = 0;
  std::jthread thread_;
};

}  // namespace boxserve
