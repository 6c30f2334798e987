#pragma once

#include <google/protobuf/message.h>

#include <string_view>

#include "core/base/error.h"
#include "server/http/messages.h"

namespace boxserve {
class Pipeline;
}

namespace boxserve::http {

Response Json(const google::protobuf::Message& message);

// A Status in JSON, under the HTTP status and headers that its code calls for.
Response Failure(const Error& error, std::string_view request_id = {});

// The same for a detection request that does not reach the engine. It is counted and logged.
Response RefuseDetection(Pipeline& pipeline, const Error& error, std::string_view request_id);

// The same for a request that was refused with `status` before it reached a route.
Response Malformed(int status);

}  // namespace boxserve::http
