#pragma once

#include <string>

#include "server/http/messages.h"
#include "server/pipeline.h"
#include "server/upload_gate.h"

namespace boxserve::http {

// The request's body. A large one waits for room at `gate`, for up to --client-timeout. Throws if
// it is compressed, too large, too slow or broken off, or if no room came.
std::string ReadBody(const Request& request, const Pipeline& pipeline, UploadGate& gate);

}  // namespace boxserve::http
