#pragma once

#include <c10/core/Device.h>

#include <optional>
#include <string>

#include "core/ops/placement.h"

namespace boxserve::ops {

// Runs `op` on `device` and on the CPU over seeded inputs with non-empty results. Returns how they
// differ, or nothing if they agree. Whatever the device throws escapes.
std::optional<std::string> SelfTest(Op op, c10::Device device);

}  // namespace boxserve::ops
