#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <mutex>
#include <optional>
#include <vector>

#include "core/base/error.h"
#include "server/pace.h"

namespace boxserve {

// What a request may send without asking the gate: all of it, for most compressed images.
inline constexpr int64_t kUngatedBytes = 256 << 10;

// How long a slow client is borne with while others wait for what it holds.
inline constexpr std::chrono::seconds kCrowdedPatience{2};

// The retry hint of a transport's own limits, which cannot see the engine's queues.
inline constexpr std::chrono::milliseconds kTransportRetryHint{250};

// DEADLINE_EXCEEDED, for a request that arrives below the least rate.
Error UploadStalled(std::chrono::milliseconds client_timeout);

// Bounds the memory of the large requests that are arriving on one port. Each reserves its whole
// size, so whatever is admitted can finish. The others wait, held back by flow control, and an
// upload that is too slow to be worth waiting for is dropped. All methods are thread-safe.
class UploadGate {
 public:
  using Clock = std::chrono::steady_clock;
  enum class State { kWaiting, kReading, kDropped };

  // One request's place at the gate, which it gives up when it is destroyed.
  class Upload {
   public:
    // `arrived_bytes` grows as uploads arrive on this one's connection. They share its bandwidth,
    // so they are judged together. `on_change` runs under the gate's lock, and may only signal.
    Upload(UploadGate& gate, const std::atomic<int64_t>& arrived_bytes,
           std::function<void(State)> on_change);
    Upload(const Upload&) = delete;
    ~Upload();

    // Asks for room for `bytes` in all. An upload of unknown size asks again as it grows.
    void Reserve(int64_t bytes, Clock::time_point now = Clock::now());

    State state() const { return state_; }
    const Error& why_dropped() const { return *why_dropped_; }  // Only in kDropped.

   private:
    friend class UploadGate;

    UploadGate& gate_;
    const std::atomic<int64_t>& arrived_bytes_;
    const std::function<void(State)> on_change_;
    std::atomic<State> state_ = State::kWaiting;
    std::optional<Error> why_dropped_;
    int64_t wanted_bytes_ = 0;
    int64_t held_bytes_ = 0;
    Clock::time_point rank_;  // The earliest is admitted first.
    Pace least_pace_;
    Pace crowded_pace_;
  };

  UploadGate(int64_t budget_bytes, std::chrono::milliseconds client_timeout)
      : budget_bytes_(budget_bytes), client_timeout_(client_timeout) {}

  // Call it several times a second.
  void DropSlowUploads(Clock::time_point now);

  // RESOURCE_EXHAUSTED with a retry hint, for an upload that gives up waiting.
  Error NoRoom() const;

  int64_t reserved_bytes() const { return reserved_bytes_; }

 private:
  void AdmitWhatFits(Clock::time_point now);
  void Drop(Upload& upload, Error reason, Clock::time_point now);
  void Remove(Upload& upload, Clock::time_point now);

  const int64_t budget_bytes_;
  const std::chrono::milliseconds client_timeout_;
  std::mutex mutex_;
  std::vector<Upload*> waiting_;
  std::vector<Upload*> reading_;
  std::atomic<int64_t> reserved_bytes_ = 0;
};

}  // namespace boxserve
