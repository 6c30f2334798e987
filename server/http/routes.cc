#include "server/http/routes.h"

#include "core/base/text.h"
#include "server/http/body.h"
#include "server/http/cors.h"
#include "server/http/detect_body.h"
#include "server/http/openapi.h"
#include "server/http/replies.h"
#include "server/http/router.h"
#include "server/http/waiting.h"
#include "server/inference/http_routes.h"
#include "server/page/page.h"
#include "server/pipeline.h"
#include "server/translate.h"

namespace boxserve::http {
namespace {

// Beyond the engine's own limit, so that overload is answered and not hung up on.
constexpr int kSpareConnections = 1024;
constexpr int kMetricsConnections = 256;

void ThrowIf(std::optional<Error> refusal) {
  if (refusal) throw std::move(*refusal);
}

void CheckOrigin(const OriginCheck& origin, const Request& request) {
  ThrowIf(origin.Refusal(request.header("Host"), request.header("Origin")));
}

Response ProbeReply(const std::optional<std::string>& failure) {
  return {failure ? 503 : 200, "text/plain; charset=utf-8",
          Printable(failure.value_or("ok")) + '\n'};
}

Handler WithProbes(const Pipeline& pipeline, Handler otherwise) {
  const auto live = [&pipeline](const Request&) { return ProbeReply(pipeline.LivenessFailure()); };
  const auto ready = [&pipeline](const Request&) {
    return pipeline.Ready() ? ProbeReply(std::nullopt) : ProbeReply("not ready");
  };
  return MakeRouter({{"GET", "/healthz", live}, {"GET", "/readyz", ready}}, std::move(otherwise));
}

class Api {
 public:
  Api(OriginCheck origin, Pipeline& pipeline, UploadGate& gate, int grpc_port)
      : pipeline_(pipeline), origin_(std::move(origin)), grpc_port_(grpc_port), gate_(gate) {}

  Response Answer(const Request& request) {
    if (std::optional<Response> file = PublicFile(request.path)) {
      CheckOrigin(origin_, request);
      return request.method == "GET" ? std::move(*file) : WrongMethod(request, "GET");
    }
    // Every route is behind this check, so that a new one cannot forget it.
    try {
      CheckOrigin(origin_, request);
      ThrowIf(pipeline_.CheckToken(request.header("Authorization")));
    } catch (const Error& error) {
      const bool is_detection = request.method == "POST" && (request.path == kDetectPath ||
                                                             inference::IsInferPath(request.path));
      return is_detection ? Refuse(request.query, error) : Failure(error);
    }
    return router_(request);
  }

 private:
  static constexpr std::string_view kDetectPath = "/v1/detect";

  std::optional<Response> PublicFile(std::string_view path) const {
    if (path == "/openapi.json") return Response{200, "application/json", OpenApiDescription()};
    return page::Find(path, grpc_port_);
  }

  std::vector<Route> Routes() {
    return {
        {"POST", kDetectPath, std::bind_front(&Api::Detect, this)},
        {"GET", "/v1/models", std::bind_front(&Api::ListModels, this)},
        {"GET", "/v1/models/*", std::bind_front(&Api::GetModel, this)},
        {"GET", "/v1/devices", std::bind_front(&Api::ListDevices, this)},
    };
  }

  static Response NotFound(const Request& request) {
    throw Error(Code::kNotFound,
                "There is nothing at {}. Try POST /v1/detect, GET /v1/models or GET /v1/devices.",
                Quoted(request.path));
  }

  Response ListModels(const Request& /*request*/) const {
    return Json(ToProto(pipeline_.engine().ListModels()));
  }

  Response GetModel(const Request& request) const {
    const std::string_view name = request.path.substr(std::string_view("/v1/models/").size());
    v1::GetModelResponse response;
    *response.mutable_model() = ToProto(pipeline_.engine().GetModel(name));
    return Json(response);
  }

  Response ListDevices(const Request& /*request*/) const {
    return Json(ToProto(pipeline_.engine().ListDevices()));
  }

  Response Detect(const Request& request) {
    Parameters parameters = request.query;
    std::optional<OwnedRequest> detection;
    try {
      detection =
          ReadDetection(request.content_type, ReadBody(request, pipeline_, gate_), parameters);
    } catch (const Error& error) {
      return Refuse(parameters, error);
    }
    const auto outcome = Await<Outcome>(request, [&](const Call& call, Engine::Callback done) {
      pipeline_.Detect(std::move(*detection), call, std::move(done));
    });
    const auto* error = std::get_if<Error>(&outcome.result);
    return error ? Failure(*error, outcome.request_id) : Json(ToProto(outcome).response());
  }

  Response Refuse(const Parameters& parameters, const Error& error) {
    const auto id = parameters.find("request_id");
    return RefuseDetection(pipeline_, error, id == parameters.end() ? "" : id->second);
  }

  Pipeline& pipeline_;
  const OriginCheck origin_;
  const int grpc_port_;
  UploadGate& gate_;
  const Handler router_ = MakeRouter(Routes(), inference::WithRoutes(pipeline_, gate_, NotFound));
};

}  // namespace

std::unique_ptr<Listener> ListenForApi(const Address& address, Pipeline& pipeline, UploadGate& gate,
                                       int grpc_port) {
  const ServeOptions& options = pipeline.options();
  const OriginCheck origin(address.host, options.allowed_hosts, options.allowed_origins);
  const auto api = std::make_shared<Api>(origin, pipeline, gate, grpc_port);
  const Handler answer = inference::WithProbesAndErrors(
      pipeline, [api](const Request& request) { return api->Answer(request); });
  return std::make_unique<Listener>(
      Listener::Options{
          .address = address,
          .flag = "--http",
          .max_connections = options.engine.limits.max_requests_in_flight + kSpareConnections,
          .client_timeout = options.client_timeout,
          .tls = [&pipeline] { return pipeline.credentials().tls(); }},
      WithCors(origin, WithProbes(pipeline, answer)));
}

std::unique_ptr<Listener> ListenForMetrics(const Address& address, const Pipeline& pipeline,
                                           std::function<std::string()> scrape) {
  const auto metrics = [scrape = std::move(scrape)](const Request&) {
    return Response{200, "text/plain; version=0.0.4; charset=utf-8", scrape()};
  };
  const auto not_found = [](const Request&) {
    return Failure(Error(Code::kNotFound, "This port has only /metrics, /healthz and /readyz."));
  };
  auto answer =
      [origin = OriginCheck(address.host, pipeline.options().allowed_hosts),
       router = MakeRouter({{"GET", "/metrics", metrics}}, not_found)](const Request& request) {
        CheckOrigin(origin, request);
        return router(request);
      };
  return std::make_unique<Listener>(
      Listener::Options{.address = address,
                        .flag = "--metrics",
                        .max_connections = kMetricsConnections,
                        .client_timeout = pipeline.options().client_timeout},
      WithProbes(pipeline, std::move(answer)));
}

}  // namespace boxserve::http
