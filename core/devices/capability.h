#pragma once

#include <compare>
#include <cstdint>
#include <string_view>

#include "core/api/device_info.h"

namespace boxserve {

// An NVIDIA GPU's compute capability.
struct Capability {
  int major = 0;
  int minor = 0;

  auto operator<=>(const Capability&) const = default;
};

// What follows from a GPU's generation. `build` holds the flags that LibTorch was compiled with
// ("arch=compute_50,code=sm_50;..."): a GPU that none of them covers is skipped.
DeviceInfo DescribeGpu(int index, std::string_view name, Capability capability,
                       int64_t memory_bytes, std::string_view build);

// Tensor cores read channels-last, and cuDNN transposes to feed them otherwise. Its other kernels
// are faster channels-first.
bool UsesTensorCores(Capability capability, Precision precision);

}  // namespace boxserve
