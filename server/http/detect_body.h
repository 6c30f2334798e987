#pragma once

#include <string>
#include <string_view>

#include "server/http/query.h"
#include "server/owned_request.h"

namespace boxserve::http {

// The request of a POST /v1/detect, whose body is an image, a multipart form or JSON. The options
// in a form or in JSON are added to `parameters`, which start out as the query's. Throws Error.
OwnedRequest ReadDetection(std::string_view content_type, std::string body, Parameters& parameters);

}  // namespace boxserve::http
