#pragma once

#include <string_view>

#include "core/api/fallback.h"
#include "core/api/observer.h"
#include "core/base/error.h"

namespace boxserve {

// Every step of the ladder passes through here, so that none is silent. Thread-safe.
class FallbackPolicy {
 public:
  FallbackPolicy(bool allowed, Observer& observer) : allowed_(allowed), observer_(observer) {}

  bool allowed() const { return allowed_; }

  // The error that takes a step's place when steps are not allowed.
  static Error Refusal(const Fallback& step);

  // Logs and counts the step, or throws its refusal. `model` is empty for a whole device.
  void Take(std::string_view model, const Fallback& step) const;

  // Counts a step that has been logged before.
  void Repeat(std::string_view model, const Fallback& step) const;

  // For a step that is a fact whether it is allowed or not, such as a device being lost: Take,
  // except that its refusal is logged instead of thrown.
  void Report(const Fallback& step) const;

 private:
  bool allowed_;
  Observer& observer_;
};

}  // namespace boxserve
