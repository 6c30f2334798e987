#include "core/repository/repository.h"

#include <utility>

#include "core/base/log.h"

namespace boxserve {

Repository::Repository(const EngineOptions& options, std::shared_ptr<Runtime> runtime,
                       Observer& observer)
    : options_(options),
      catalog_(options),
      loader_(options, catalog_, std::move(runtime), observer),
      scanner_(options) {}

void Repository::Start() {
  const ScanResult scan = scanner_.Scan({}, /*at_once=*/true);
  if (!options_.default_model.empty() && !scan.settled.contains(options_.default_model)) {
    throw Error(Code::kNotFound, "--default-model: {}",
                NoSuchModel(options_.default_model, NamesIn(scan.settled)).what());
  }
  if (scan.settled.empty() && !options_.models.empty()) {
    log::Warning("{}", NoSuchModel("", {}).what());
  }
  catalog_.Apply(scan, /*retry_failed=*/false);
  watcher_ = std::jthread([this](const std::stop_token& stop) { Watch(stop); });
  catalog_.WaitForFirstLoads();
}

void Repository::RequestReload() {
  const std::scoped_lock lock(mutex_);
  reload_requested_ = true;
  wake_.notify_one();
}

void Repository::Watch(const std::stop_token& stop) {
  while (true) {
    std::unique_lock lock(mutex_);
    const auto requested = [&] { return reload_requested_; };
    if (options_.poll_interval.count() > 0) {
      wake_.wait_for(lock, stop, options_.poll_interval, requested);
    } else {
      wake_.wait(lock, stop, requested);
    }
    if (stop.stop_requested()) return;
    const bool at_once = std::exchange(reload_requested_, false);
    lock.unlock();
    Rescan(at_once);
  }
}

void Repository::Rescan(bool at_once) {
  const FolderScanner::KnownModels known = catalog_.Known();
  ScanResult scan;
  try {
    scan = scanner_.Scan(known, at_once);
    last_scan_error_.clear();
  } catch (const Error& error) {
    // A volume that is away for a moment must not unload or change anything.
    for (const auto& [name, named] : known) scan.unsettled.insert(name);
    if (last_scan_error_ != error.what()) {
      log::Warning("Keeping the loaded models. {}", error.what());
    }
    last_scan_error_ = error.what();
  }
  catalog_.Apply(scan, /*retry_failed=*/at_once);
}

}  // namespace boxserve
