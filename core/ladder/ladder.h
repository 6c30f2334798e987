#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "core/api/fallback.h"
#include "core/api/precision.h"
#include "core/base/fault.h"

namespace boxserve {

// How a model is built for a device.
struct Plan {
  Precision precision = Precision::kFp32;
  bool plain_attention = false;

  bool operator==(const Plan&) const = default;
};

enum class ReplicaState {
  kUnplaced,     // The plan has yet to be put on the device and checked.
  kServing,      // It takes work.
  kCoolingDown,  // The device lacked memory, and gets no work until the cool-down has passed.
  kMoved,        // The device cannot run this model.
  kLost,         // The device cannot run anything.
};

// Decides which step one model takes after each fault on one device: the smallest that may cure
// it. It has no threads, lock or clock of its own, so a step can be tried on a copy.
class Ladder {
 public:
  using TimePoint = std::chrono::steady_clock::time_point;

  struct Options {
    std::string device;
    Precision precision = Precision::kFp32;
    int max_batch = 1;
    std::chrono::milliseconds cool_down{0};
  };

  explicit Ladder(Options options);

  ReplicaState state() const { return state_; }
  const Plan& plan() const { return plan_; }
  int max_batch() const { return max_batch_; }

  // The steps that are in force.
  const std::vector<Fallback>& steps() const { return steps_; }

  // The step because of which the device takes no work at the moment.
  std::optional<Fallback> Obstacle(TimePoint now) const;

  // The size to which a batch is padded: a power of two, or the largest size. cuDNN plans afresh
  // for each size that it meets.
  int PaddedSize(int images) const;

  // A batch size to check by value before `images` run together. Once the batch has been halved
  // for a while, it is also the next size up, to see whether there is room for that again.
  std::optional<int> SizeToCheck(int images, TimePoint now) const;

  // Events that need no step.
  void OnPlaced();
  void OnBatchServed(TimePoint now);
  void OnSizePassed(int size);
  void OnLost(const Fallback& loss);

  // Events that return the step to take. They return nothing if it has been taken already, as when
  // two batches meet one fault.
  std::optional<Fallback> OnPlanFailed(const Plan& plan, const Fault& fault, TimePoint now);
  std::optional<Fallback> OnOutOfMemory(int images, const std::string& reason, TimePoint now);
  std::optional<Fallback> OnSizeFailed(int size, const Fault& fault, TimePoint now);

 private:
  void StartServing();
  bool IsFinal() const { return state_ == ReplicaState::kMoved || state_ == ReplicaState::kLost; }
  Fallback Record(FallbackKind kind, std::string subject, std::string reason);
  void Forget(FallbackKind kind);
  Fallback CoolDown(FallbackKind kind, const std::string& reason, TimePoint until);
  Fallback Halve(int size, const std::string& reason, TimePoint now);

  Options options_;
  ReplicaState state_ = ReplicaState::kUnplaced;
  Plan plan_;
  std::vector<Fallback> steps_;

  FallbackKind cool_down_cause_{};
  TimePoint cool_down_ends_;
  int failed_placings_ = 0;

  int max_batch_;
  int right_batch_;        // The largest that is not known to give wrong results.
  int checked_batch_ = 1;  // The largest that has passed its check, under this plan.
  TimePoint batch_may_grow_;
};

// With its context alive, cuDNN or cuBLAS most often failed to allocate for itself.
inline bool MayLackMemory(const Fault& fault) {
  return fault.kind == FaultKind::kOutOfMemory || fault.kind == FaultKind::kLibrary;
}

}  // namespace boxserve
