#pragma once

#include <string_view>

#include "core/api/device_info.h"
#include "core/api/model_info.h"

// "ready" and so on, for metrics and tables.
namespace boxserve {

inline std::string_view Name(ModelState state) {
  switch (state) {
    case ModelState::kLoading: return "loading";
    case ModelState::kReady: return "ready";
    case ModelState::kFailed: return "failed";
  }
  return {};
}

inline std::string_view Name(DeviceState state) {
  switch (state) {
    case DeviceState::kReady: return "ready";
    case DeviceState::kSkipped: return "skipped";
    case DeviceState::kLost: return "lost";
  }
  return {};
}

}  // namespace boxserve
