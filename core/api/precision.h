#pragma once

#include <string_view>

namespace boxserve {

// In the order in which they are given up.
enum class Precision { kBf16, kFp16, kFp32 };

constexpr std::string_view Name(Precision precision) {
  return precision == Precision::kBf16 ? "bf16" : precision == Precision::kFp16 ? "fp16" : "fp32";
}

}  // namespace boxserve
