#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>

#include "core/repository/catalog.h"
#include "core/repository/loader.h"

namespace boxserve {

// Keeps the models in step with their folder: a watcher's thread tells the catalog what a scan
// finds, and the loader acts on it. Thread-safe. A request holds its model by a shared pointer, so
// neither a reload nor an eviction takes one away from under it.
class Repository {
 public:
  // `options` and `observer` must outlive the repository.
  Repository(const EngineOptions& options, std::shared_ptr<Runtime> runtime, Observer& observer);

  // Scans the folder and starts to watch it. Returns once the loads that this calls for have ended.
  void Start();
  void RequestReload();

  Catalog& catalog() { return catalog_; }
  const Loader& loader() const { return loader_; }

 private:
  void Watch(const std::stop_token& stop);
  void Rescan(bool at_once);

  const EngineOptions& options_;
  Catalog catalog_;
  Loader loader_;
  FolderScanner scanner_;  // Start's, and then the watcher's alone, as is `last_scan_error_`.
  std::string last_scan_error_;

  std::mutex mutex_;
  bool reload_requested_ = false;
  std::condition_variable_any wake_;
  std::jthread watcher_;
};

}  // namespace boxserve
