#include "server/http/routes.h"

#include <future>

#include "core/base/text.h"
#include "server/http/origin.h"
#include "server/http/query.h"
#include "server/page/page.h"
#include "server/pipeline.h"
#include "server/units.h"

namespace boxserve::http {
namespace {

constexpr const char* kJson = "application/json";
constexpr const char* kText = "text/plain; charset=utf-8";
constexpr const char* kDetectPath = "/v1/detect";
// Beyond the engine's own limit, so that overload is answered and not hung up on.
constexpr int kSpareConnections = 1024;
constexpr std::chrono::milliseconds kHangUpCheck{50};

int HttpStatus(const v1::Status& status) {
  switch (static_cast<Code>(status.code())) {
    case Code::kInvalidArgument:
    case Code::kFailedPrecondition: return 400;
    case Code::kUnauthenticated: return 401;
    case Code::kPermissionDenied: return 403;
    case Code::kNotFound: return 404;
    // Clients and proxies retry a 429, which is no use to a request that is too large.
    case Code::kResourceExhausted: return status.retry_after_ms() > 0 ? 429 : 413;
    case Code::kCancelled: return 499;
    case Code::kUnimplemented: return 501;
    case Code::kUnavailable: return 503;
    case Code::kDeadlineExceeded: return 504;
    default: return 500;
  }
}

Response Json(const google::protobuf::Message& message) {
  return {.content_type = kJson, .body = ToJson(message) + '\n'};
}

Response Failure(const v1::Status& status) {
  Response response = Json(status);
  response.status = HttpStatus(status);
  if (status.retry_after_ms() > 0) {
    response.headers["Retry-After"] = std::to_string((status.retry_after_ms() + 999) / 1000);
  }
  if (response.status == 401) response.headers["WWW-Authenticate"] = "Bearer";
  return response;
}

Response WrongMethod(const Request& request, const char* allowed) {
  Response response = Failure(ToProto(Error(Code::kUnimplemented, "{} takes {}, not {}.",
                                            Quoted(request.path), allowed, request.method)));
  response.status = 405;
  response.headers["Allow"] = allowed;
  return response;
}

std::optional<Response> Probe(const Request& request, const Pipeline& pipeline) {
  std::optional<std::string> failure;
  if (request.path == "/healthz") {
    failure = pipeline.LivenessFailure();
  } else if (request.path != "/readyz") {
    return std::nullopt;
  } else if (!pipeline.Ready()) {
    failure = "not ready";
  }
  if (request.method != "GET") return WrongMethod(request, "GET");
  return Response{failure ? 503 : 200, kText, Printable(failure.value_or("ok")) + '\n'};
}

// Answers probes, and turns what `route` throws into replies.
Handler WithProbes(const Pipeline& pipeline, Handler route) {
  return [&pipeline, route = std::move(route)](const Request& request) {
    try {
      std::optional<Response> probe = Probe(request, pipeline);
      return probe ? std::move(*probe) : route(request);
    } catch (const Error& error) {
      return Failure(ToProto(error));
    } catch (const std::exception& error) {
      return Failure(ToProto(Error(Code::kInternal, "{}", error.what())));
    }
  };
}

void ThrowIf(std::optional<Error> refusal) {
  if (refusal) throw std::move(*refusal);
}

class Api {
 public:
  Api(const Address& address, Pipeline& pipeline, int grpc_port)
      : pipeline_(pipeline),
        origin_(address.host, pipeline.options().allowed_hosts),
        grpc_port_(grpc_port) {}

  Response Route(const Request& request) {
    if (request.path == kDetectPath && request.method == "POST") {
      const Reply reply = Detect(request);
      return reply.has_status() ? Failure(reply.status()) : Json(reply.response());
    }
    if (std::optional<Response> file = page::Find(request.path, grpc_port_)) {
      ThrowIf(origin_.Refusal(request.header("Host"), request.header("Origin")));
      return request.method == "GET" ? std::move(*file) : WrongMethod(request, "GET");
    }
    Authorize(request);
    if (request.path == kDetectPath) return WrongMethod(request, "POST");

    constexpr std::string_view kModelPrefix = "/v1/models/";
    if (request.path != "/v1/models" && request.path != "/v1/devices" &&
        !request.path.starts_with(kModelPrefix)) {
      throw Error(Code::kNotFound,
                  "There is nothing at {}. Try POST /v1/detect, GET /v1/models or GET /v1/devices.",
                  Quoted(request.path));
    }
    if (request.method != "GET") return WrongMethod(request, "GET");
    const Engine& engine = pipeline_.engine();
    if (request.path == "/v1/models") return Json(ToProto(engine.ListModels()));
    if (request.path == "/v1/devices") return Json(ToProto(engine.ListDevices()));
    v1::GetModelResponse response;
    *response.mutable_model() = ToProto(engine.GetModel(request.path.substr(kModelPrefix.size())));
    return Json(response);
  }

 private:
  void Authorize(const Request& request) const {
    ThrowIf(origin_.Refusal(request.header("Host"), request.header("Origin")));
    ThrowIf(pipeline_.CheckToken(request.header("Authorization")));
  }

  Reply Detect(const Request& request) {
    const Call call{.protocol = "http"};
    const auto message = std::make_shared<v1::DetectRequest>();
    try {
      Authorize(request);
      *message = ParseQuery(request.query);
      std::string body = ReadBody(request);
      if (message->has_raw_image()) {
        message->mutable_raw_image()->set_pixels(std::move(body));
      } else {
        message->set_encoded_image(std::move(body));
      }
    } catch (const Error& error) {
      const auto id = request.query.find("request_id");
      return pipeline_.Refuse(call, error, id == request.query.end() ? "" : id->second);
    }

    const auto promise = std::make_shared<std::promise<Reply>>();
    std::future<Reply> reply = promise->get_future();
    pipeline_.Detect(message, call, [promise](Reply done) { promise->set_value(std::move(done)); });
    while (reply.wait_for(kHangUpCheck) == std::future_status::timeout) {
      if (request.client_has_gone()) *call.cancelled = true;
    }
    return reply.get();
  }

  std::string ReadBody(const Request& request) {
    const std::string encoding = request.header("Content-Encoding");
    if (request.header("Content-Type").starts_with("multipart/") || !encoding.empty()) {
      throw Error(Code::kInvalidArgument,
                  "The body must be the image itself, not a form and not under a Content-Encoding. "
                  "With curl, use --data-binary @FILE.");
    }
    ThrowIf(pipeline_.CheckSize(request.content_length));

    // Bytes are charged as they arrive, so that a length that is only claimed holds nobody up.
    const int64_t budget = pipeline_.options().max_upload_bytes;
    std::string body;
    body.reserve(request.content_length);
    uint64_t received = 0;
    bool keeping = true;
    const auto release = [&] { uploading_bytes_ -= std::ssize(body); };
    const bool whole = request.read_body([&](std::string_view piece) {
      received += piece.size();
      if (!keeping) return;
      body += piece;
      const int64_t uploading = uploading_bytes_ += std::ssize(piece);
      if (uploading > budget || pipeline_.CheckSize(received)) {
        keeping = false;
        release();
        std::string().swap(body);
      }
    });
    release();

    ThrowIf(pipeline_.CheckSize(received));
    if (!whole) throw Error(Code::kCancelled, "The body broke off after {} bytes.", received);
    if (keeping) return body;
    throw Error(Code::kResourceExhausted,
                "The server is overloaded: uploads in progress fill {}. Try again shortly, or "
                "raise --max-upload-bytes.",
                FormatBytes(budget))
        .WithRetryAfter(kTransportRetryHint);
  }

  Pipeline& pipeline_;
  const OriginCheck origin_;
  const int grpc_port_;
  std::atomic<int64_t> uploading_bytes_ = 0;
};

}  // namespace

std::unique_ptr<Listener> ListenForApi(const Address& address, Pipeline& pipeline, int grpc_port) {
  const ServeOptions& options = pipeline.options();
  const auto api = std::make_shared<Api>(address, pipeline, grpc_port);
  return std::make_unique<Listener>(
      Listener::Options{
          .address = address,
          .flag = "--http",
          .tls = options.tls,
          .max_connections = options.engine.limits.max_requests_in_flight + kSpareConnections,
          .upload_path = kDetectPath},
      WithProbes(pipeline, [api](const Request& request) { return api->Route(request); }));
}

std::unique_ptr<Listener> ListenForMetrics(const Address& address, const Pipeline& pipeline,
                                           std::function<std::string()> scrape) {
  auto route = [origin = OriginCheck(address.host, pipeline.options().allowed_hosts),
                scrape = std::move(scrape)](const Request& request) {
    ThrowIf(origin.Refusal(request.header("Host"), request.header("Origin")));
    if (request.path != "/metrics") {
      throw Error(Code::kNotFound, "This port has only /metrics, /healthz and /readyz.");
    }
    if (request.method != "GET") return WrongMethod(request, "GET");
    return Response{200, "text/plain; version=0.0.4; charset=utf-8", scrape()};
  };
  return std::make_unique<Listener>(Listener::Options{.address = address, .flag = "--metrics"},
                                    WithProbes(pipeline, std::move(route)));
}

}  // namespace boxserve::http
