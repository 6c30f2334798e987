#pragma once

#include <string_view>

#include "server/http/messages.h"
#include "server/pipeline.h"
#include "server/upload_gate.h"

// What is under /v2. The pipeline and the gate must outlive the handlers.
namespace boxserve::inference {

// The routes that belong behind the token. Other paths go to `otherwise`.
http::Handler WithRoutes(Pipeline& pipeline, UploadGate& gate, http::Handler otherwise);

// Puts the two probes in front of `handler`, and gives every failure under /v2 the protocol's form.
http::Handler WithProbesAndErrors(const Pipeline& pipeline, http::Handler handler);

bool IsInferPath(std::string_view path);

}  // namespace boxserve::inference
