#pragma once

#include <memory>
#include <string>

#include "core/runtime/runtime.h"
#include "core/scheduling/stall_record.h"

namespace boxserve {

// Each stuck run holds a thread and its working memory, so a model with this many gets no more.
inline constexpr int kMostStuckRunsOfModel = 4;

// A model in memory. Whoever holds a pointer to it is using it. The repository holds one until all
// others are gone, so that it is the loader's thread that frees a model.
struct ServedModel {
  std::shared_ptr<Runtime> runtime;  // A stuck run may outlive the engine.
  std::shared_ptr<Model> model;
  std::string name;
  int64_t memory_bytes = 0;
  std::shared_ptr<StallRecord> stalls;  // Of this version of its files, across evictions.
  std::string digest;
};

}  // namespace boxserve
