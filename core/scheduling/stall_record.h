#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

namespace boxserve {

// Remembers the runs that stalled, and knows which of them still go on. A run is stuck if it has
// not come back a good while after it was asked to stop. Thread-safe.
class StallRecord {
 public:
  using TimePoint = std::chrono::steady_clock::time_point;

  struct Stall {
    std::weak_ptr<const void> run;  // Expires when the run comes back.
    TimePoint stuck_from;
    bool in_drain = false;
    int64_t pixels = 0;
  };

  struct Summary {
    int stalled = 0;  // Ever.
    int stuck = 0;
    int64_t held_pixels = 0;  // The inputs of the runs that still go on.
    bool latest_stalled = false;
    bool stalled_in_drain = false;
  };

  void AddStall(const Stall& stall) {
    const std::scoped_lock lock(mutex_);
    std::erase_if(stalls_, [](const Stall& each) { return each.run.expired(); });
    stalls_.push_back(stall);
    ++history_.stalled;
    history_.latest_stalled = true;
    history_.stalled_in_drain = stall.in_drain;
  }

  void AddSuccess() {
    const std::scoped_lock lock(mutex_);
    history_.latest_stalled = false;
  }

  Summary summary() const {
    const std::scoped_lock lock(mutex_);
    Summary summary = history_;
    for (const Stall& stall : stalls_) {
      if (stall.run.expired()) continue;
      summary.held_pixels += stall.pixels;
      if (std::chrono::steady_clock::now() >= stall.stuck_from) ++summary.stuck;
    }
    return summary;
  }

 private:
  mutable std::mutex mutex_;
  std::vector<Stall> stalls_;
  Summary history_;  // Without what depends on the runs that still go on.
};

}  // namespace boxserve
