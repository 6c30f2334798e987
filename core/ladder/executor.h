#pragma once

#include <memory>
#include <optional>
#include <stop_token>
#include <vector>

#include "core/ladder/ladder.h"
#include "core/runtime/runtime.h"

// What a replica needs of a device. All of it is thread-safe. A failure is thrown as FaultError if
// the ladder is to decide about it, and as Error if it is final.
namespace boxserve {

// A model that is built for one plan on one device, and has passed the check by value there.
class PlacedModel {
 public:
  struct Options {
    RunOptions run;
    int padded_size = 1;
    bool device_to_itself = false;  // Waits until no other batch holds any of its memory.
  };

  virtual ~PlacedModel() = default;

  // The fallbacks in the result are the operators that ran on the CPU.
  virtual BatchDone Run(Inputs inputs, const Options& options) = 0;

  // Checks by value that each image of such a batch gets its own results. It also warms that size.
  virtual void CheckBatch(int size, std::stop_token stop) = 0;
};

// Puts one model on one device.
class Executor {
 public:
  virtual ~Executor() = default;

  virtual std::shared_ptr<PlacedModel> Place(const Plan& plan, std::stop_token stop) = 0;

  // Set by the time that a sticky fault is thrown, or for good once any model has met one.
  virtual std::optional<Fallback> Loss() const { return std::nullopt; }

  // The steps for the operators of this model that run on the CPU.
  virtual std::vector<Fallback> MovedOperators() const { return {}; }

  // Never throws.
  virtual void ReleaseCaches() {}
};

}  // namespace boxserve
