#pragma once

#include <array>
#include <string_view>

namespace boxserve {

// Handle it with a `switch` that has no default, so that the compiler finds each place that a new
// one needs.
enum class Precision { kBf16, kFp16, kFp32, kTf32, kInt8 };

inline constexpr std::array kPrecisions = {Precision::kFp32, Precision::kTf32, Precision::kFp16,
                                           Precision::kBf16, Precision::kInt8};

constexpr std::string_view Name(Precision precision) {
  switch (precision) {
    case Precision::kBf16: return "bf16";
    case Precision::kFp16: return "fp16";
    case Precision::kFp32: return "fp32";
    case Precision::kTf32: return "tf32";
    case Precision::kInt8: return "int8";
  }
  return "unknown";
}

}  // namespace boxserve
