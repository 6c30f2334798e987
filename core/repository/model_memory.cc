#include "core/repository/model_memory.h"

#include <algorithm>
#include <utility>

namespace boxserve {
namespace {

bool InUse(const std::shared_ptr<const ServedModel>& served) { return served.use_count() > 1; }

int64_t ServedAndLoadingBytes(const ModelEntries& entries) {
  int64_t bytes = 0;
  for (const auto& [name, entry] : entries) {
    if (entry.served) bytes += entry.served->memory_bytes;
    if (entry.loading_since) bytes += entry.expected_bytes();
  }
  return bytes;
}

// A model whose files are broken, changing or out of reach might not load again.
bool IsEvictable(const ModelEntry& entry) {
  return entry.served && entry.error.empty() && entry.settled && !entry.load_wanted &&
         !entry.loading_since;
}

// The least recently used, but one in use only if none is idle.
ModelEntry* NextToEvict(ModelEntries& entries, const ModelEntry& spared) {
  const auto order = [](const ModelEntry& entry) {
    return std::pair(InUse(entry.served), entry.last_used);
  };
  ModelEntry* next = nullptr;
  for (auto& [name, entry] : entries) {
    if (&entry == &spared || !IsEvictable(entry)) continue;
    if (next == nullptr || order(entry) < order(*next)) next = &entry;
  }
  return next;
}

}  // namespace

void ModelMemory::Retire(ModelEntry& entry, bool evicted) {
  if (entry.served) retired_.push_back({std::move(entry.served), Clock::now(), evicted});
}

int64_t ModelMemory::RetiredBytes(Clock::duration for_at_least) const {
  const auto now = Clock::now();
  int64_t bytes = 0;
  for (const Retired& each : retired_) {
    if (now - each.since >= for_at_least) bytes += each.served->memory_bytes;
  }
  return bytes;
}

void ModelMemory::Evict(int64_t extra_bytes, const ModelEntry& spared, ModelEntries& entries) {
  const int64_t room = limit_ - extra_bytes - RetiredBytes(patience_);
  while (ServedAndLoadingBytes(entries) > room) {
    ModelEntry* next = NextToEvict(entries, spared);
    if (next == nullptr) return;
    Retire(*next, /*evicted=*/true);
  }
}

bool ModelMemory::MakeRoomFor(const ModelEntry& loading, ModelEntries& entries) {
  if (limit_ == 0) return true;
  const int64_t needed = loading.expected_bytes();
  Evict(needed, loading, entries);
  const bool fits = ServedAndLoadingBytes(entries) + RetiredBytes({}) + needed <= limit_;
  const auto will_be_freed = [](const Retired& each) {
    return each.served->stalls->summary().stuck == 0;
  };
  return fits || std::ranges::none_of(retired_, will_be_freed);
}

void ModelMemory::TrimAfter(const ModelEntry& loaded, ModelEntries& entries) {
  if (limit_ > 0) Evict(0, loaded, entries);
}

std::vector<ModelMemory::Retired> ModelMemory::TakeUnused() {
  std::vector<Retired> unused;
  for (Retired& each : retired_) {
    if (!InUse(each.served)) unused.push_back(std::move(each));
  }
  std::erase_if(retired_, [](const Retired& each) { return !each.served; });
  return unused;
}

}  // namespace boxserve
