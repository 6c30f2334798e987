#pragma once

#include <string_view>

#include "core/api/fallback.h"

namespace boxserve {

// Events that no single request's outcome tells. Called from any thread; must not block.
// Every name comes from the model folder or the hardware, never from a caller.
class Observer {
 public:
  virtual ~Observer() = default;

  virtual void OnBatch(std::string_view /*model*/, std::string_view /*device*/, int /*size*/) {}

  // Once each time a step is taken. `model` is empty for a step that concerns a whole device.
  virtual void OnFallback(std::string_view /*model*/, const Fallback& /*step*/) {}

  virtual void OnModelLoad(std::string_view /*model*/, bool /*succeeded*/) {}

  // A run on the CPU was given up, because it took longer than the stall timeout.
  virtual void OnStall(std::string_view /*model*/) {}

  // A model's memory has been freed, after an eviction, or after it was replaced or removed.
  virtual void OnModelFreed(std::string_view /*model*/, bool /*evicted*/) {}
};

}  // namespace boxserve
