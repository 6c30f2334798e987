#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "core/runtime/runtime.h"
#include "core/serving/device_set.h"
#include "core/serving/tuning.h"

namespace boxserve {

// One model on one GPU, and the steps that it has taken there. Thread-safe.
class GpuReplica {
 public:
  // Everything referred to must outlive the replica.
  struct Setup {
    const std::string& model;
    const Tuned& tuned;
    const DeviceSet& devices;
    const FallbackPolicy& policy;
    Precision precision;
    int max_batch;
    std::chrono::milliseconds retry_interval;
  };

  // Places and checks the model, stepping down as far as it must. Throws only a refused step.
  GpuReplica(Gpu& gpu, const Setup& setup);

  Capacity capacity() const;
  std::optional<ReplicaInfo> Info() const;  // Unset while it is off the card.

  // Why it takes no work at the moment.
  std::optional<Fallback> Obstacle() const;
  std::vector<Fallback> Steps() const;

  // As Model::Run.
  std::variant<BatchDone, Replay> Run(Inputs inputs);

 private:
  class OperatorPlacement;

  // These are called with `stepping_` held.
  void Place();
  std::optional<Fault> TryPlacing();
  bool StepDown(const Fault& fault);
  Replay Recover(const Fault& fault, Inputs inputs, const Predictor* failed);
  Replay RelieveMemory(const std::string& reason, Inputs inputs);
  void Rest(const std::string& reason);
  Fallback Take(FallbackKind kind, std::string subject, std::string reason);

  std::shared_ptr<const Predictor> PlacedPredictor();
  void EndRest();

  Gpu& gpu_;
  const Setup setup_;

  // Held through a step, which may take seconds. Members below are written with both locks held.
  std::mutex stepping_;
  mutable std::mutex mutex_;
  std::shared_ptr<const Predictor> predictor_;
  Precision precision_;
  bool plain_attention_ = false;
  int max_batch_;
  Clock::time_point rested_at_;  // It takes no work before this.
  int retries_ = 0;
  std::vector<Fallback> steps_;
};

}  // namespace boxserve
