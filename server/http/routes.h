#pragma once

#include <functional>
#include <memory>
#include <string>

#include "server/http/listener.h"

namespace boxserve {
class Pipeline;
class UploadGate;
}  // namespace boxserve

// What the two HTTP ports answer. Both have /healthz and /readyz, open to all. The pipeline and
// the gate must outlive the listeners.
namespace boxserve::http {

// /v1 and /v2, behind TLS and the token; the page at /, and /openapi.json.
std::unique_ptr<Listener> ListenForApi(const Address& address, Pipeline& pipeline, UploadGate& gate,
                                       int grpc_port);

// /metrics, in plain HTTP and with no token.
std::unique_ptr<Listener> ListenForMetrics(const Address& address, const Pipeline& pipeline,
                                           std::function<std::string()> scrape);

}  // namespace boxserve::http
