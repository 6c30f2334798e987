#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "core/repository/folder_scanner.h"
#include "core/repository/served_model.h"

namespace boxserve {

// All that is known of one name in the model folder.
struct ModelEntry {
  // What its last successful load gave. It outlasts an eviction.
  struct Loaded {
    FilesVersion version;
    ModelSpec spec;
    int64_t memory_bytes = 0;
    std::shared_ptr<StallRecord> stalls;
    std::string digest;
  };

  ModelState state() const {
    if (served) return ModelState::kReady;
    if (!error.empty()) return ModelState::kFailed;
    return loads_on_request ? ModelState::kReady : ModelState::kLoading;
  }

  // Before its first load, a model's file is the best guess.
  int64_t expected_bytes() const { return loaded ? loaded->memory_bytes : file_bytes; }

  uint64_t id = 0;  // Tells it from an earlier entry of the same name.
  ModelFiles files;
  int64_t file_bytes = 0;
  FilesVersion acted_on;  // The newest version that a scan or a load has dealt with.
  bool settled = true;    // The last scan found its files, unchanged since the one before.

  std::shared_ptr<const ServedModel> served;  // Null unless it is in memory.
  std::optional<Loaded> loaded;
  std::string error;  // Why its last load failed.
  int generation = 0;
  Clock::time_point last_used;

  bool loads_on_request = false;
  bool load_wanted = false;     // Whether or not a request waits for it.
  bool holds_up_start = false;  // It was there at the start, and its first load has not ended.
  std::optional<Clock::time_point> loading_since;
};

using ModelEntries = std::map<std::string, ModelEntry, std::less<>>;

// The entry that a request for `name` gets. An empty name means the default model. Throws Error.
ModelEntries::iterator ResolveName(ModelEntries& entries, std::string_view name,
                                   const std::string& default_model);

// Empty if no model is the default.
std::string DefaultName(const ModelEntries& entries, const std::string& default_model);

// It asks the model, so it is for a copy of an entry, outside any lock.
ModelInfo DescribeEntry(const std::string& name, const ModelEntry& entry);

}  // namespace boxserve
