#include "server/http/routes.h"

#include <future>

#include "core/base/text.h"
#include "server/http/body.h"
#include "server/http/origin.h"
#include "server/http/query.h"
#include "server/http/replies.h"
#include "server/http/router.h"
#include "server/page/page.h"
#include "server/pipeline.h"
#include "server/translate.h"

namespace boxserve::http {
namespace {

// Beyond the engine's own limit, so that overload is answered and not hung up on.
constexpr int kSpareConnections = 1024;
constexpr int kMetricsConnections = 256;
constexpr std::chrono::milliseconds kHangUpCheck{50};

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
  Api(const Address& address, Pipeline& pipeline, UploadGate& gate, int grpc_port)
      : pipeline_(pipeline),
        origin_(address.host, pipeline.options().allowed_hosts),
        grpc_port_(grpc_port),
        gate_(gate) {}

  Response Answer(const Request& request) {
    if (std::optional<Response> file = page::Find(request.path, grpc_port_)) {
      CheckOrigin(origin_, request);
      return request.method == "GET" ? std::move(*file) : WrongMethod(request, "GET");
    }
    // Every route is behind this check, so that a new one cannot forget it.
    try {
      CheckOrigin(origin_, request);
      ThrowIf(pipeline_.CheckToken(request.header("Authorization")));
    } catch (const Error& error) {
      const bool is_detection = request.method == "POST" && request.path == kDetectPath;
      return is_detection ? Refuse(request, error) : Failure(error);
    }
    return router_(request);
  }

 private:
  static constexpr std::string_view kDetectPath = "/v1/detect";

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
    boxserve::Request detection;
    std::string image;
    try {
      detection = ParseQuery(request.query);
      RequireBareImage(request);
      image = ReadBody(request, pipeline_, gate_);
    } catch (const Error& error) {
      return Refuse(request, error);
    }
    const Outcome outcome = RunUnlessClientGoes(request, std::move(detection), std::move(image));
    const auto* error = std::get_if<Error>(&outcome.result);
    return error ? Failure(*error, outcome.request_id) : Json(ToProto(outcome).response());
  }

  static void RequireBareImage(const Request& request) {
    const bool is_form = request.header("Content-Type").starts_with("multipart/");
    if (!is_form && request.header("Content-Encoding").empty()) return;
    throw Error(Code::kInvalidArgument,
                "The body must be the image itself, not a form and not under a Content-Encoding. "
                "With curl, use --data-binary @FILE.");
  }

  Outcome RunUnlessClientGoes(const Request& request, boxserve::Request detection,
                              std::string image) {
    const Call call{.protocol = "http"};
    const auto promise = std::make_shared<std::promise<Outcome>>();
    std::future<Outcome> outcome = promise->get_future();
    pipeline_.Detect({std::move(detection), std::move(image)}, call,
                     [promise](Outcome done) { promise->set_value(std::move(done)); });
    while (outcome.wait_for(kHangUpCheck) == std::future_status::timeout) {
      if (request.client_has_gone()) *call.cancelled = true;
    }
    return outcome.get();
  }

  // For a detection request that does not reach the engine.
  Response Refuse(const Request& request, const Error& error) {
    const auto id = request.query.find("request_id");
    const Outcome outcome =
        pipeline_.Refuse({.protocol = "http"}, error, id == request.query.end() ? "" : id->second);
    Response response = Failure(error, outcome.request_id);
    if (error.code() == Code::kDeadlineExceeded) response.status = 408;  // The client was slow.
    return response;
  }

  Pipeline& pipeline_;
  const OriginCheck origin_;
  const int grpc_port_;
  const Handler router_ = MakeRouter(Routes(), NotFound);
  UploadGate& gate_;
};

}  // namespace

std::unique_ptr<Listener> ListenForApi(const Address& address, Pipeline& pipeline, UploadGate& gate,
                                       int grpc_port) {
  const ServeOptions& options = pipeline.options();
  const auto api = std::make_shared<Api>(address, pipeline, gate, grpc_port);
  return std::make_unique<Listener>(
      Listener::Options{
          .address = address,
          .flag = "--http",
          .max_connections = options.engine.limits.max_requests_in_flight + kSpareConnections,
          .client_timeout = options.client_timeout,
          .tls = [&pipeline] { return pipeline.credentials().tls(); }},
      WithProbes(pipeline, [api](const Request& request) { return api->Answer(request); }));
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
