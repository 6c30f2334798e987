#pragma once

#include <string>
#include <string_view>

#include "core/engine/engine.h"
#include "server/inference/inference.pb.h"

// The Open Inference Protocol, which docs/inference-protocol.md describes. Its messages are the
// common form of a call over gRPC and one over HTTP.
namespace boxserve::inference {

namespace pb = ::inference;

inline constexpr std::string_view kTensorInput = "images";  // Letterboxed pixels, as FP32.
inline constexpr std::string_view kFileInput = "image";     // Image files, as BYTES.
inline constexpr std::string_view kOnlyVersion = "1";

// The served name that a caller means. Ultralytics' client cannot say faces/small, so faces:small
// stands for it. Throws NOT_FOUND for another version.
std::string ServedName(const Engine& engine, std::string_view name, std::string_view version);

}  // namespace boxserve::inference
