#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "core/ladder/executor.h"
#include "core/ladder/fallback_policy.h"
#include "core/ladder/ladder.h"

namespace boxserve {

// One model on one device, be that the CPU or a GPU. It runs batches there, tells its ladder what
// happens, and carries out the steps. Thread-safe.
class Replica {
 public:
  // Places the model and warms each batch size, stepping down as far as it must. Throws only a
  // refused step. `policy` must outlive the replica.
  Replica(std::string model, std::unique_ptr<Executor> executor, const Ladder::Options& options,
          const FallbackPolicy& policy, const std::stop_token& stop);

  // As Model::Run.
  BatchResult Run(Inputs inputs, const RunOptions& options);

  ReplicaState state() const;
  Capacity capacity() const;
  std::optional<ReplicaInfo> Info() const;  // Unset while the model is off the device.
  std::optional<Fallback> Obstacle() const;
  std::vector<Fallback> Steps() const;

 private:
  struct Placed {
    std::shared_ptr<PlacedModel> model;
    Plan plan;
    int max_batch = 1;
  };

  // These need `stepping_`.
  void Place(const std::stop_token& stop);
  void CheckSizes(int images, bool at_load, const std::stop_token& stop);
  Replay Recover(const Fault& fault, Inputs inputs, const Plan& plan, const std::stop_token& stop);
  void Apply(const std::function<std::optional<Fallback>(Ladder&)>& event);
  void Note(const std::function<void(Ladder&)>& event);

  Placed ReadyFor(int images, const std::stop_token& stop);
  void EndCoolDown();
  BatchDone RunPlaced(PlacedModel& model, Inputs inputs, const RunOptions& options);

  // Puts a question to the ladder, which first learns of any loss of the device.
  template <typename Question>
  auto Ask(Question question) const;

  const std::string model_;
  const std::string device_;
  const std::unique_ptr<Executor> executor_;
  const FallbackPolicy& policy_;

  // Held through a step, which may take seconds. It comes before `mutex_`.
  std::mutex stepping_;
  Placed placed_;

  mutable std::mutex mutex_;  // Never held for long: the dispatcher takes it under its own lock.
  mutable Ladder ladder_;
};

}  // namespace boxserve
