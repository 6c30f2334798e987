#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/api/precision.h"

// Descriptions of devices. proto/boxserve/v1/detection.proto documents the fields.
namespace boxserve {

enum class DeviceState { kReady, kSkipped, kLost };

struct OperatorPlacement {
  std::string name;
  bool on_device = true;
  std::string reason;
};

struct DeviceInfo {
  std::string name;
  std::string description;
  DeviceState state = DeviceState::kReady;
  std::string reason;
  std::string compute_capability;
  int64_t memory_bytes = 0;
  std::vector<Precision> precisions;
  std::vector<OperatorPlacement> operators;
};

}  // namespace boxserve
