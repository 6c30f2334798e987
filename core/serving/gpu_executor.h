#pragma once

#include <array>
#include <memory>
#include <string>

#include "core/ladder/executor.h"
#include "core/serving/device_set.h"
#include "core/serving/predictor.h"

namespace boxserve {

// What each GPU's copy of a model is built from, and is held to.
struct GpuBlueprint {
  std::string model;
  Predictor portable;
  // The CPU's results for the two probe images. The second is only for checking batches.
  std::array<Sample, 2> references;
};

// `gpu` and `devices` must outlive it.
std::unique_ptr<Executor> MakeGpuExecutor(std::shared_ptr<const GpuBlueprint> blueprint, Gpu& gpu,
                                          const DeviceSet& devices, bool fallback_allowed);

}  // namespace boxserve
