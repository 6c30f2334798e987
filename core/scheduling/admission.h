#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>

#include "core/api/options.h"

namespace boxserve {

// Bounds the work that has been accepted and not yet answered. Thread-safe.
class Admission {
 public:
  struct Claim {
    std::string model;
    int64_t bytes = 0;
    int64_t pixels = 0;
    int64_t tile_pixels = 0;
    int passes = 1;  // The whole picture, and each tile.
  };

  struct Usage {
    int requests = 0;
    int passes = 0;
    int64_t bytes = 0;
    int64_t pixels = 0;
  };

  explicit Admission(const Limits& limits) : limits_(limits) {}

  // Throws RESOURCE_EXHAUSTED, with a retry hint unless the claim could never fit, or UNAVAILABLE
  // once closed.
  void Admit(const Claim& claim);

  // Frees the claim's room. This comes before the reply, so that a caller who keeps within a limit
  // is never refused because of a request that it has already been answered.
  void Release(const Claim& claim, std::chrono::nanoseconds held);

  // Follows Release once the reply has been handed over.
  void Answered();

  // Admits no more, and waits until everything admitted has been answered.
  void CloseAndWait();

  bool closed() const;
  Usage usage() const;
  int QueueDepth(const std::string& model) const;

 private:
  int Places(const Claim& claim) const;

  const Limits limits_;
  mutable std::mutex mutex_;
  std::condition_variable all_answered_;
  bool closed_ = false;
  int unanswered_ = 0;
  Usage usage_;
  std::map<std::string, int> places_by_model_;
  std::chrono::nanoseconds usual_stay_{0};
};

}  // namespace boxserve
