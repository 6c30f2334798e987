#pragma once

#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>

#include "core/api/observer.h"
#include "core/api/options.h"
#include "core/repository/model_folder.h"
#include "core/runtime/runtime.h"

namespace boxserve {

// Keeps the loaded models in step with their folder. Thread-safe. A request holds its model by a
// shared pointer, so a reload never takes one away from under it.
class Repository {
 public:
  struct Found {
    std::string name;
    std::shared_ptr<Model> model;  // Null while it is loading, or if it failed.
    std::string error;
  };

  // All three must outlive the repository.
  Repository(const EngineOptions& options, Runtime& runtime, Observer& observer);

  // Loads every model, then watches the folder on a thread of its own.
  void Start();
  void RequestReload();

  // Starts no further load, so that shutting down waits for one at most.
  void StopLoading() { stopped_ = true; }

  // An empty name means the default model. Throws Error if there is no such model.
  Found Find(std::string_view name) const;
  std::vector<ModelInfo> List() const;
  bool AnyReady() const;

 private:
  struct Entry {
    std::shared_ptr<Model> model;
    std::string error;
    int generation = 0;
  };

  // What the watcher remembers of a model's files.
  struct Watch {
    std::filesystem::path labels_file;
    std::string tried_stamp;
    std::string last_stamp;  // Empty if the model was missing at the last look.

    std::string Stamp(const ModelFiles& files) const;
  };

  std::map<std::string, ModelFiles> Scan() const;
  void Sync(const std::map<std::string, ModelFiles>& folder, bool at_once);
  void Load(const std::string& name, const ModelFiles& files, Watch& watch);
  void Remove(const std::string& name);
  void WatchFolder(const std::stop_token& stop);
  std::string DefaultName() const;

  const EngineOptions& options_;
  Runtime& runtime_;
  Observer& observer_;
  std::map<std::string, Watch> watches_;  // Start's, and then the watcher's alone.

  std::atomic<bool> stopped_ = false;
  mutable std::mutex mutex_;
  std::map<std::string, Entry, std::less<>> entries_;
  bool scanned_ = false;
  bool reload_requested_ = false;
  std::condition_variable_any wake_;
  std::jthread watcher_;
};

}  // namespace boxserve
