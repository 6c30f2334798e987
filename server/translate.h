#pragma once

#include <span>
#include <string>
#include <string_view>

#include "boxserve/v1/detection.pb.h"
#include "core/api/device_info.h"
#include "core/api/model_info.h"
#include "core/api/request.h"
#include "server/owned_request.h"

// Between the engine's types and the API's. Every string that goes out is made valid UTF-8 here.
namespace boxserve {

// A response or a status: what gRPC makes of one request.
using Reply = v1::DetectStreamResponse;

// Keeps the image's bytes without a copy, and frees the rest of `message`. Throws INVALID_ARGUMENT.
OwnedRequest FromProto(v1::DetectRequest message);

Reply ToProto(const Outcome& outcome);
v1::Detection ToProto(const Detection& detection);
v1::Status ToProto(const Error& error, std::string_view request_id = {});
v1::Model ToProto(const ModelInfo& model);
v1::ListModelsResponse ToProto(std::span<const ModelInfo> models);
v1::ListDevicesResponse ToProto(std::span<const DeviceInfo> devices);

// Protobuf's JSON mapping on one line, with defaults printed.
std::string ToJson(const google::protobuf::Message& message);

}  // namespace boxserve
