#pragma once

#include <nlohmann/json.hpp>
#include <set>
#include <string>
#include <string_view>

#include "server/http/messages.h"
#include "server/inference/names.h"

// The protocol's messages over HTTP: JSON, which with Triton's binary extension is followed by the
// bytes of the tensors. It is not protobuf's JSON mapping.
namespace boxserve::inference {

inline constexpr const char* kJsonLengthHeader = "Inference-Header-Content-Length";

// Which outputs are to follow the JSON as bytes.
struct BinaryOutputs {
  bool all = false;
  std::set<std::string> named;
};

// Fills `message` from a body whose first `json_length` bytes are JSON, or all of it if that is
// empty. Throws Error.
BinaryOutputs ReadInferRequest(std::string body, std::string_view json_length,
                               pb::ModelInferRequest& message);

http::Response InferReply(const pb::ModelInferResponse& message, const BinaryOutputs& binary);

nlohmann::json JsonOf(const pb::ServerMetadataResponse& message);
nlohmann::json JsonOf(const pb::ModelMetadataResponse& message);
nlohmann::json JsonOf(const pb::ModelConfig& config);

http::Response JsonReply(const nlohmann::json& value, int status = 200);

}  // namespace boxserve::inference
