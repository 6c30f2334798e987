#pragma once

#include <memory>

#include "core/ladder/executor.h"
#include "core/serving/predictor.h"

namespace boxserve {

// Runs a predictor that has been tuned and checked already. There is no step down from the CPU, so
// it throws only Error.
std::unique_ptr<Executor> MakeCpuExecutor(Predictor predictor);

}  // namespace boxserve
