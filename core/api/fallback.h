#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace boxserve {

// The rungs of the ladder that docs/devices.md describes.
enum class FallbackKind {
  kDeviceSkipped,
  kOperatorOnCpu,
  kPrecisionLowered,
  kPlainAttention,
  kBatchHalved,
  kOutOfMemory,
  kModelMoved,
  kDeviceLost,
};

// "device_skipped" and so on, as in the API and the metrics.
std::string_view Name(FallbackKind kind);

// What an operator can do so that the step is no longer needed, as a sentence.
std::string_view Cure(FallbackKind kind);

struct Fallback {
  FallbackKind kind{};
  std::string device;
  std::string subject;  // The operator that moved, or the precision that was given up.
  std::string reason;

  bool SameStep(const Fallback& other) const {
    return kind == other.kind && device == other.device && subject == other.subject;
  }
};

// Appends `step` unless the same one is there already, and returns whether it did.
bool AddStep(std::vector<Fallback>& steps, const Fallback& step);

}  // namespace boxserve
