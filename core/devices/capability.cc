#include "core/devices/capability.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <climits>
#include <ranges>
#include <vector>

namespace boxserve {
namespace {

// The capability after each `prefix` in `build`, as in "code=sm_86".
std::vector<Capability> Targets(std::string_view build, std::string_view prefix) {
  std::vector<Capability> targets;
  for (size_t at = build.find(prefix); at != std::string_view::npos; at = build.find(prefix)) {
    build.remove_prefix(at + prefix.size());
    int number = 0;
    std::from_chars(build.begin(), build.end(), number);
    targets.push_back({number / 10, number % 10});
  }
  return targets;
}

// The first generation that computes in a precision at all.
Capability FirstWith(Precision precision) {
  switch (precision) {
    case Precision::kFp32: return {};
    case Precision::kFp16: return {5, 3};
    case Precision::kBf16:
    case Precision::kTf32: return {8, 0};
    case Precision::kInt8: return {INT_MAX, 0};  // Only our CPU kernels have it.
  }
  return {};
}

std::string Text(Capability capability) {
  return fmt::format("{}.{}", capability.major, capability.minor);
}

}  // namespace

DeviceInfo DescribeGpu(int index, std::string_view name, Capability capability,
                       int64_t memory_bytes, std::string_view build) {
  DeviceInfo info{.name = fmt::format("cuda:{}", index),
                  .description = std::string(name),
                  .compute_capability = Text(capability),
                  .memory_bytes = memory_bytes};
  for (const Precision precision : std::views::reverse(kPrecisions)) {
    if (capability >= FirstWith(precision)) info.precisions.push_back(precision);
  }

  // Machine code runs on later GPUs of the same major version, and PTX on any later GPU.
  const std::vector<Capability> machine_code = Targets(build, "code=sm_");
  const std::vector<Capability> ptx = Targets(build, "code=compute_");
  const auto not_later = [&](Capability target) { return target <= capability; };
  const auto fits = [&](Capability target) {
    return not_later(target) && target.major == capability.major;
  };
  // With no list to go by, the self-test decides.
  if (machine_code.empty() || std::ranges::any_of(machine_code, fits) ||
      std::ranges::any_of(ptx, not_later)) {
    return info;
  }
  const auto [oldest, newest] = std::ranges::minmax(machine_code);
  info.state = DeviceState::kSkipped;
  info.reason = fmt::format(
      "this build has no kernels for compute capability {} (its oldest are for {}, its newest for "
      "{})",
      Text(capability), Text(oldest), Text(newest));
  info.precisions.clear();
  return info;
}

bool UsesTensorCores(Capability capability, Precision precision) {
  switch (precision) {
    case Precision::kFp32:
    case Precision::kInt8: return false;
    case Precision::kFp16: return capability >= Capability{7, 0};
    case Precision::kBf16:
    case Precision::kTf32: return capability >= Capability{8, 0};
  }
  return false;
}

}  // namespace boxserve
