#pragma once

#include <string_view>

// How flags and YAML files ask for devices.
namespace boxserve {

inline constexpr std::string_view kDeviceNames = "auto, cpu, cuda or cuda:N";

constexpr bool IsDeviceName(std::string_view name) {
  if (name == "auto" || name == "cpu" || name == "cuda") return true;
  constexpr std::string_view kPrefix = "cuda:";
  return name.starts_with(kPrefix) && name.size() > kPrefix.size() &&
         name.find_first_not_of("0123456789", kPrefix.size()) == std::string_view::npos;
}

constexpr bool AsksForGpu(std::string_view asked, std::string_view gpu) {
  return asked == "auto" || asked == "cuda" || asked == gpu;
}

}  // namespace boxserve
