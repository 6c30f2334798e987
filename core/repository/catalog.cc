#include "core/repository/catalog.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "core/base/log.h"
#include "core/base/text.h"

namespace boxserve {
namespace {

// Named files count only if both know of the same ones: a scan learns of them after the load.
bool Differ(const FilesVersion& a, const FilesVersion& b) {
  return a.stamp != b.stamp || (a.named == b.named && a.named_stamp != b.named_stamp);
}

}  // namespace

Error FailedToLoad(const std::string& name, const std::string& error) {
  return {Code::kFailedPrecondition, "Model {} failed to load: {}", Quoted(name), error};
}

Catalog::Catalog(const EngineOptions& options)
    : options_(options),
      timeouts_(options),
      memory_(options.model_memory_limit_bytes, timeouts_.overtake_after) {}

ModelEntries::iterator Catalog::Find(std::string_view name) {
  if (!scanned_) throw Error(Code::kUnavailable, "The server is starting. Try again shortly.");
  return ResolveName(entries_, name, options_.default_model);
}

Catalog::Match Catalog::Use(std::string_view name) {
  const std::scoped_lock lock(mutex_);
  auto& [found_name, entry] = *Find(name);
  entry.last_used = Clock::now();
  return {found_name, entry.state(), entry.error, entry.served};
}

std::string Catalog::Resolve(std::string_view name) {
  const std::scoped_lock lock(mutex_);
  return Find(name)->first;
}

void Catalog::AddWaiter(ModelWaiter waiter) {
  const std::scoped_lock lock(mutex_);
  waiters_.push_back(std::move(waiter));
  changed_.notify_all();
}

std::vector<ModelInfo> Catalog::List() const {
  std::unique_lock lock(mutex_);
  const ModelEntries entries = entries_;
  lock.unlock();

  const std::string default_name = DefaultName(entries, options_.default_model);
  std::vector<ModelInfo> models;
  for (const auto& [name, entry] : entries) {
    models.push_back(DescribeEntry(name, entry));
    models.back().is_default = name == default_name;
  }
  return models;
}

bool Catalog::Ready() const {
  const auto worth_waiting_for = [&](const ModelEntry& entry) {
    if (!entry.holds_up_start) return false;
    return !entry.loading_since || Clock::now() - *entry.loading_since < timeouts_.ready_after;
  };
  const auto ready = [](const ModelEntry& entry) { return entry.state() == ModelState::kReady; };
  const std::scoped_lock lock(mutex_);
  const auto entries = std::views::values(entries_);
  started_ = started_ || (scanned_ && std::ranges::none_of(entries, worth_waiting_for));
  return started_ && std::ranges::any_of(entries, ready);
}

FolderScanner::KnownModels Catalog::Known() const {
  const std::scoped_lock lock(mutex_);
  FolderScanner::KnownModels known;
  for (const auto& [name, entry] : entries_) known[name] = entry.acted_on.named;
  return known;
}

void Catalog::ApplyToEntry(const std::string& name, const ScannedModel& scanned,
                           bool retry_failed) {
  const bool eager = options_.load == LoadPolicy::kEager;
  if (!entries_.contains(name)) {
    entries_[name] = {
        .id = ++last_entry_id_, .loads_on_request = !eager, .holds_up_start = eager && !scanned_};
  }
  ModelEntry& entry = entries_.at(name);
  entry.files = scanned.files;
  entry.file_bytes = scanned.file_bytes;
  const bool retry = retry_failed && !entry.error.empty() && !entry.loading_since;
  if (!retry && !Differ(entry.acted_on, scanned.version)) return;

  entry.acted_on = scanned.version;
  if (eager || entry.served || entry.loading_since) {
    entry.load_wanted = true;
  } else {
    // The next request loads it, and what was known of its old files no longer holds.
    entry.error.clear();
    entry.loaded.reset();
  }
}

void Catalog::Apply(const ScanResult& scan, bool retry_failed) {
  std::unique_lock lock(mutex_);
  for (const auto& [name, scanned] : scan.settled) ApplyToEntry(name, scanned, retry_failed);
  std::vector<std::string> removed;
  for (auto& [name, entry] : entries_) {
    entry.settled = scan.settled.contains(name);
    if (!entry.settled && !scan.unsettled.contains(name)) removed.push_back(name);
  }
  for (const std::string& name : removed) {
    memory_.Retire(entries_.at(name), /*evicted=*/false);
    entries_.erase(name);
  }
  scanned_ = true;
  changed_.notify_all();
  lock.unlock();
  for (const std::string& name : removed) log::Info("Model {} was removed", Quoted(name));
}

void Catalog::WaitForFirstLoads() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] {
    return draining_since_ ||
           std::ranges::none_of(std::views::values(entries_), &ModelEntry::holds_up_start);
  });
}

void Catalog::StartDraining() {
  const std::scoped_lock lock(mutex_);
  if (!draining_since_) draining_since_ = Clock::now();
  changed_.notify_all();
}

bool Catalog::WaitForWork(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, stop, [&] {
    return !waiters_.empty() || memory_.has_retired() || NextInBackground() != entries_.end();
  });
  return !stop.stop_requested();
}

ModelEntries::iterator Catalog::NextForRequests() {
  for (const ModelWaiter& waiter : waiters_) {
    const auto found = entries_.find(waiter.name);
    if (found == entries_.end()) continue;
    const ModelEntry& entry = found->second;
    const bool may_load = entry.error.empty() || entry.load_wanted;
    if (may_load && !entry.served && !entry.loading_since) return found;
  }
  return entries_.end();
}

ModelEntries::iterator Catalog::NextInBackground() {
  if (draining_since_) return entries_.end();
  return std::ranges::find_if(entries_, [](const auto& each) {
    return each.second.load_wanted && !each.second.loading_since;
  });
}

std::optional<LoadOrder> Catalog::BeginLoad() {
  const std::scoped_lock lock(mutex_);
  // The two kinds take turns, so that neither starves the other.
  auto next = background_turn_ ? NextInBackground() : NextForRequests();
  if (next == entries_.end()) next = background_turn_ ? NextForRequests() : NextInBackground();
  if (next == entries_.end()) return std::nullopt;
  auto& [name, entry] = *next;
  const bool may_start = memory_.MakeRoomFor(entry, entries_);
  if (!may_start) return std::nullopt;

  background_turn_ = !entry.load_wanted;
  entry.load_wanted = false;
  entry.loading_since = Clock::now();
  return LoadOrder{name, entry.id, entry.files, entry.acted_on.stamp};
}

Catalog::LoadStatus Catalog::StatusOf(const LoadOrder& order) const {
  const std::scoped_lock lock(mutex_);
  const auto found = entries_.find(order.name);
  if (found == entries_.end() || found->second.id != order.entry_id) return {};
  const bool awaited = std::ranges::count(waiters_, order.name, &ModelWaiter::name) > 0;
  return {.needed = awaited || !draining_since_, .files_changed = found->second.load_wanted};
}

bool Catalog::IsServed(const std::string& name) const {
  const std::scoped_lock lock(mutex_);
  return entries_.contains(name) && entries_.at(name).served;
}

ModelEntry* Catalog::EntryOf(const LoadOrder& order) {
  const auto found = entries_.find(order.name);
  return found != entries_.end() && found->second.id == order.entry_id ? &found->second : nullptr;
}

void Catalog::DropLoad(const LoadOrder& order) {
  const std::scoped_lock lock(mutex_);
  if (ModelEntry* entry = EntryOf(order)) entry->loading_since.reset();
}

void Catalog::EndLoad(const LoadOrder& order, const std::shared_ptr<ServedModel>& served,
                      const LoadResult& result) {
  const std::scoped_lock lock(mutex_);
  ModelEntry* entry = EntryOf(order);
  if (entry == nullptr) return;
  entry->loading_since.reset();
  entry->holds_up_start = false;
  entry->error = result.error;
  changed_.notify_all();
  // A change that a scan saw during the load needs another, unless this one read it already.
  if (result.version && !(entry->load_wanted && Differ(entry->acted_on, *result.version))) {
    entry->acted_on = *result.version;
    entry->load_wanted = false;
  }
  if (!served) return;

  const bool same_files = entry->loaded && entry->loaded->version == result.version;
  if (!same_files) ++entry->generation;
  served->stalls = same_files ? entry->loaded->stalls : std::make_shared<StallRecord>();
  entry->loaded = {result.version.value_or(FilesVersion()), served->model->spec(),
                   served->memory_bytes, served->stalls};
  memory_.Retire(*entry, /*evicted=*/false);
  entry->served = served;
  entry->loads_on_request = true;
  entry->last_used = Clock::now();
  memory_.TrimAfter(*entry, entries_);
}

std::optional<ModelWaiter::Answer> Catalog::AnswerFor(const ModelWaiter& waiter) {
  if (auto reason = waiter.reason_to_give_up()) return *std::move(reason);
  const auto found = entries_.find(waiter.name);
  if (found == entries_.end()) return NoSuchModel(waiter.name, NamesIn(entries_));
  const ModelEntry& entry = found->second;
  if (entry.served) return entry.served;
  if (!entry.error.empty() && !entry.load_wanted && !entry.loading_since) {
    return FailedToLoad(waiter.name, entry.error);
  }
  if (draining_since_ && Clock::now() - *draining_since_ >= options_.drain_timeout) {
    return Error(Code::kUnavailable,
                 "The server is shutting down, and model {} has not loaded. Try another server.",
                 Quoted(waiter.name));
  }
  return std::nullopt;
}

void Catalog::AnswerWaiters() {
  std::vector<std::pair<ModelWaiter, ModelWaiter::Answer>> answered;
  std::unique_lock lock(mutex_);
  for (ModelWaiter& waiter : std::exchange(waiters_, {})) {
    if (auto answer = AnswerFor(waiter)) {
      answered.emplace_back(std::move(waiter), *std::move(answer));
    } else {
      waiters_.push_back(std::move(waiter));
    }
  }
  lock.unlock();
  for (auto& [waiter, answer] : answered) waiter.resume(std::move(answer));
}

std::vector<ModelMemory::Retired> Catalog::TakeUnusedModels() {
  const std::scoped_lock lock(mutex_);
  return memory_.TakeUnused();
}

}  // namespace boxserve
