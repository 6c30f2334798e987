#include "server/http/cors.h"

namespace boxserve::http {
namespace {

// It carries no token, so it is answered before any is asked for.
Response PreflightReply(const Request& request) {
  return {.status = 204,
          .headers = {
              {"Access-Control-Allow-Methods", "GET, POST"},
              // Libraries add headers of their own, for tracing, and none can do harm.
              {"Access-Control-Allow-Headers", request.header("Access-Control-Request-Headers")},
              // Chromium asks this for a public page that calls a private address.
              {"Access-Control-Allow-Private-Network", "true"},
              {"Access-Control-Max-Age", "600"}}};
}

}  // namespace

Handler WithCors(OriginCheck origins, Handler handler) {
  return [origins = std::move(origins), handler = std::move(handler)](const Request& request) {
    const std::string origin = request.header("Origin");
    if (!origins.Allows(origin)) return handler(request);
    const bool is_preflight =
        request.method == "OPTIONS" && !request.header("Access-Control-Request-Method").empty();
    Response response = is_preflight ? PreflightReply(request) : handler(request);
    response.headers["Access-Control-Allow-Origin"] = origin;
    response.headers["Access-Control-Expose-Headers"] =
        "Retry-After, Inference-Header-Content-Length";
    response.headers["Vary"] = "Origin";
    return response;
  };
}

}  // namespace boxserve::http
