#pragma once

#include <memory>

#include "core/api/observer.h"
#include "core/api/options.h"
#include "core/runtime/runtime.h"

namespace boxserve {

// The runtime that runs TorchScript and ONNX files through LibTorch. `observer` must outlive it.
std::unique_ptr<Runtime> MakeTorchRuntime(const DeviceOptions& options, Observer& observer);

}  // namespace boxserve
