#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>

#include "core/api/options.h"
#include "core/base/error.h"
#include "core/scheduling/stall_record.h"

namespace boxserve {

// Bounds the work that has been accepted and not yet answered. Thread-safe.
class Admission {
 public:
  struct Claim {
    std::string model;
    int64_t bytes = 0;
    int64_t image_pixels = 0;
    // What its passes hold, each at its own size or at the network's, whichever is larger.
    int64_t pixels = 0;
    int passes = 1;  // The whole image, and each tile.
  };

  struct Usage {
    int requests = 0;
    int passes = 0;
    int64_t bytes = 0;
    int64_t pixels = 0;
  };

  // The inputs of stalled runs count as in flight until those runs come back.
  Admission(const Limits& limits, const StallRecord& stalls) : limits_(limits), stalls_(stalls) {}

  // Throws RESOURCE_EXHAUSTED, with a retry hint unless the claim could never fit, or UNAVAILABLE
  // once closed.
  void Admit(const Claim& claim);

  // Swaps an admitted claim for one with more pixels and passes, once its model has loaded and can
  // tell them. Throws as Admit does for want of pixels, and then leaves `admitted` as it was.
  void Enlarge(Claim& admitted, const Claim& larger);

  // Frees the claim's room. This comes before the reply, so that a caller who keeps within a limit
  // is never refused because of a request that it has already been answered.
  void Release(const Claim& claim, std::chrono::nanoseconds latency);

  // Follows Release once the reply has been handed over.
  void Answered();

  // Admits no more.
  void Close();
  void WaitUntilAnswered();

  bool closed() const;
  Usage usage() const;
  int QueueDepth(const std::string& model) const;

 private:
  int Places(const Claim& claim) const;
  void RefuseIfTooLarge(const Claim& claim) const;
  void RefuseIfNoRoomForPixels(int64_t pixels) const;
  Error Overloaded(std::string_view what, int64_t limit, std::string_view flag) const;
  void Count(const Claim& claim, int sign);

  const Limits limits_;
  const StallRecord& stalls_;
  mutable std::mutex mutex_;
  std::condition_variable all_answered_;
  bool closed_ = false;
  int unanswered_ = 0;
  Usage usage_;
  std::map<std::string, int> places_by_model_;
  std::chrono::nanoseconds average_latency_{0};
};

}  // namespace boxserve
