#pragma once

#include <algorithm>
#include <chrono>

#include "core/api/options.h"

namespace boxserve {

// A load that hangs cannot be told from a slow one, except by time.
struct LoadTimeouts {
  explicit LoadTimeouts(const EngineOptions& options) {
    // A load runs the model several times, to check it and to warm it.
    const auto stall = options.device.stall_timeout;
    const auto usual = stall.count() > 0 ? std::max<Duration>(5 * stall, kShortestUsual) : stall;
    fail_after = options.load_timeout.value_or(usual);
    if (fail_after.count() == 0) return;
    overtake_after = std::min(overtake_after, fail_after / 10);
    ready_after = std::min(ready_after, fail_after / 5);
  }

  using Duration = std::chrono::milliseconds;
  static constexpr Duration kShortestUsual{30'000};

  Duration overtake_after{10'000};  // The next load starts beside it.
  Duration ready_after{30'000};     // The server gets ready without it.
  Duration fail_after{};            // 0 means never.
};

}  // namespace boxserve
