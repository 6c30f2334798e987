#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>

#include "core/api/options.h"
#include "core/base/error.h"

namespace boxserve {

// What all Track calls share. A model takes only so many of their frames at once, half of its
// queue, and calls get those turns in the order in which they asked. Without that, the cameras that
// were in a full queue would stay in it, and the others would starve. Thread-safe.
class Turns {
 public:
  explicit Turns(const Limits& limits)
      : per_model_(std::max(1, std::min(limits.max_queue, limits.max_requests_in_flight) / 2)),
        most_bytes_(limits.max_bytes_in_flight) {}

  // Calls `granted` once, on any thread, possibly before returning. Return must follow it.
  void Ask(const std::string& model, std::function<void()> granted);
  void Return(const std::string& model);

  // A frame that waits for its turn is not yet in the engine's accounts, so it is counted here.
  [[nodiscard]] std::optional<Error> Hold(int64_t bytes);
  void Release(int64_t bytes);

 private:
  struct Line {
    int taken = 0;
    std::deque<std::function<void()>> waiting;
  };

  void Grant(const std::string& model, std::unique_lock<std::mutex> lock);

  const int per_model_;
  const int64_t most_bytes_;
  std::mutex mutex_;
  std::map<std::string, Line> lines_;  // Only those in use.
  std::deque<std::function<void()>> due_;
  bool granting_ = false;
  int64_t held_bytes_ = 0;
};

}  // namespace boxserve
