#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <variant>
#include <vector>

#include "core/repository/load_timeouts.h"
#include "core/repository/model_load.h"
#include "core/repository/model_memory.h"

namespace boxserve {

// A request that waits for its model to be loaded.
struct ModelWaiter {
  using Answer = std::variant<std::shared_ptr<const ServedModel>, Error>;

  std::string name;
  std::function<std::optional<Error>()> reason_to_give_up;  // Asked with a lock held.
  std::function<void(Answer)> resume;                       // Called once. It must not block.
};

struct LoadOrder {
  std::string name;
  uint64_t entry_id = 0;
  ModelFiles files;
  std::string stamp;
};

// Which models there are, what state each is in, and which is to be loaded next. It reads no file,
// starts no thread and frees no model, so its lock is only ever held briefly. Thread-safe.
class Catalog {
 public:
  struct Match {
    std::string name;
    ModelState state = ModelState::kLoading;
    std::string error;
    std::shared_ptr<const ServedModel> served;  // Null unless it is in memory.
  };

  struct LoadStatus {
    bool needed = false;  // Not once its model is removed, nor in a drain unless a request waits.
    bool files_changed = false;
  };

  explicit Catalog(const EngineOptions& options);

  // For requests. An empty name means the default model. Both throw Error if there is none such.
  Match Use(std::string_view name);
  std::string Resolve(std::string_view name);
  void AddWaiter(ModelWaiter waiter);
  std::vector<ModelInfo> List() const;
  bool Ready() const;

  // For the watcher. `retry_failed` also loads again what failed and has not changed.
  FolderScanner::KnownModels Known() const;
  void Apply(const ScanResult& scan, bool retry_failed);
  void WaitForFirstLoads();

  // From now on, only what a request waits for is loaded.
  void StartDraining();

  // For the loader. WaitForWork returns at once while there is any, and false on a stop.
  bool WaitForWork(const std::stop_token& stop);
  std::optional<LoadOrder> BeginLoad();
  LoadStatus StatusOf(const LoadOrder& order) const;
  bool IsServed(const std::string& name) const;
  void EndLoad(const LoadOrder& order, const std::shared_ptr<ServedModel>& served,
               const LoadResult& result);
  void DropLoad(const LoadOrder& order);
  void AnswerWaiters();
  std::vector<ModelMemory::Retired> TakeUnusedModels();

 private:
  ModelEntries::iterator Find(std::string_view name);
  ModelEntry* EntryOf(const LoadOrder& order);
  void ApplyToEntry(const std::string& name, const ScannedModel& scanned, bool retry_failed);
  ModelEntries::iterator NextForRequests();
  ModelEntries::iterator NextInBackground();
  std::optional<ModelWaiter::Answer> AnswerFor(const ModelWaiter& waiter);

  const EngineOptions& options_;
  const LoadTimeouts timeouts_;
  mutable std::mutex mutex_;
  std::condition_variable_any changed_;
  ModelEntries entries_;
  ModelMemory memory_;
  std::vector<ModelWaiter> waiters_;  // Oldest first.
  uint64_t last_entry_id_ = 0;
  bool scanned_ = false;
  mutable bool started_ = false;  // Once set, it stays so.
  bool background_turn_ = false;
  std::optional<Clock::time_point> draining_since_;
};

Error FailedToLoad(const std::string& name, const std::string& error);

}  // namespace boxserve
