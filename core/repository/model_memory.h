#pragma once

#include <memory>
#include <vector>

#include "core/repository/model_entry.h"

namespace boxserve {

// Keeps the models within --model-memory-limit. A model that no entry serves any more is retired:
// it counts until the last request that uses it has ended. Not thread-safe.
class ModelMemory {
 public:
  struct Retired {
    std::shared_ptr<const ServedModel> served;
    Clock::time_point since;
    bool evicted = false;
  };

  // A `limit` of 0 means none. Room that a retired model holds is expected back within `patience`;
  // after that, it is made elsewhere.
  ModelMemory(int64_t limit, Clock::duration patience) : limit_(limit), patience_(patience) {}

  // Takes the entry's model, if it has one.
  void Retire(ModelEntry& entry, bool evicted);

  // Evicts models for a load of `loading`, and returns whether that load may start. It starts above
  // the limit only when waiting would free nothing.
  [[nodiscard]] bool MakeRoomFor(const ModelEntry& loading, ModelEntries& entries);

  // Evicts other models, if `loaded` has turned out larger than expected.
  void TrimAfter(const ModelEntry& loaded, ModelEntries& entries);

  // The retired models that nobody uses any more, for the caller to free outside its lock.
  [[nodiscard]] std::vector<Retired> TakeUnused();

  bool has_retired() const { return !retired_.empty(); }

 private:
  void Evict(int64_t extra_bytes, const ModelEntry& spared, ModelEntries& entries);
  int64_t RetiredBytes(Clock::duration for_at_least) const;

  const int64_t limit_;
  const Clock::duration patience_;
  std::vector<Retired> retired_;
};

}  // namespace boxserve
