#pragma once

#include <initializer_list>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "boxserve/v1/detection.pb.h"
#include "core/api/device_info.h"
#include "core/api/model_info.h"
#include "core/api/request.h"

// Between the engine's types and the API's. Every string that goes out is made valid UTF-8 here.
namespace boxserve {

// A response or a status: what every transport makes of one request.
using Reply = v1::DetectStreamResponse;

// The result borrows the image's bytes from `message`. Throws INVALID_ARGUMENT.
Request FromProto(const v1::DetectRequest& message);

Reply ToProto(const Outcome& outcome);
v1::Status ToProto(const Error& error, std::string_view request_id = {});
v1::Model ToProto(const ModelInfo& model);
v1::ListModelsResponse ToProto(std::span<const ModelInfo> models);
v1::ListDevicesResponse ToProto(std::span<const DeviceInfo> devices);

// "ready" and so on, for metrics and tables.
std::string_view Name(ModelState state);
std::string_view Name(DeviceState state);

// Protobuf's JSON mapping on one line, with defaults printed. `extra` holds further members, each
// a name and a JSON value.
std::string ToJson(const google::protobuf::Message& message,
                   std::initializer_list<std::pair<std::string_view, std::string>> extra = {});
std::string JsonString(std::string_view text);
std::string JsonStrings(std::span<const std::string> texts);

}  // namespace boxserve
