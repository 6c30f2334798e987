#pragma once

#include <chrono>
#include <cstdint>

namespace boxserve {

// The least that a client must send, or take, within each --client-timeout.
inline constexpr int64_t kLeastProgressBytes = 64 << 10;

// How often transfers are checked against that.
inline constexpr std::chrono::milliseconds kSlowClientCheck{250};

// When a transfer last advanced by a whole step. A timeout that counts from then is a least rate,
// which a client cannot meet by sending a byte now and then.
class Pace {
 public:
  using TimePoint = std::chrono::steady_clock::time_point;

  Pace() = default;
  Pace(int64_t step_bytes, int64_t total_bytes, TimePoint now)
      : step_bytes_(step_bytes), bytes_at_step_(total_bytes), last_step_(now) {}

  void Update(int64_t total_bytes, TimePoint now) {
    if (total_bytes - bytes_at_step_ < step_bytes_) return;
    bytes_at_step_ = total_bytes;
    last_step_ = now;
  }

  TimePoint last_step() const { return last_step_; }

 private:
  int64_t step_bytes_ = 0;
  int64_t bytes_at_step_ = 0;
  TimePoint last_step_;
};

}  // namespace boxserve
