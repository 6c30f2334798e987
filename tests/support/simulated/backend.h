#pragma once

#include "tests/support/simulated/gpu.h"

namespace boxserve::simulated {

// Makes the GPUs LibTorch's PrivateUse1 devices. Safe to repeat.
void RegisterBackend();

// The GPU that is current on the calling thread.
Gpu& CurrentGpu();
void SetCurrentGpu(int index);

}  // namespace boxserve::simulated
