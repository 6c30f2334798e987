#include "server/inference/http_routes.h"

#include "core/base/text.h"
#include "server/http/body.h"
#include "server/http/replies.h"
#include "server/http/router.h"
#include "server/http/waiting.h"
#include "server/inference/descriptions.h"
#include "server/inference/infer.h"
#include "server/inference/json_messages.h"

namespace boxserve::inference {
namespace {

constexpr std::string_view kModelsPath = "/v2/models/";

// /v2/models/NAME[/versions/VERSION][/ACTION], where the name may have slashes of its own.
struct ModelPath {
  explicit ModelPath(std::string_view path) : name(path.substr(kModelsPath.size())) {
    for (const std::string_view known : {"/infer", "/ready", "/config"}) {
      if (name.ends_with(known)) action = known;
    }
    name.remove_suffix(action.size());
    constexpr std::string_view kVersions = "/versions/";
    if (const size_t at = name.rfind(kVersions); at != std::string_view::npos) {
      version = name.substr(at + kVersions.size());
      name = name.substr(0, at);
    }
  }

  std::string_view name, version, action;
};

// The protocol's word for "no" is a status in the 400s.
http::Response YesOrNo(nlohmann::json reply, const char* question, bool yes) {
  reply[question] = yes;
  return JsonReply(reply, yes ? 200 : 400);
}

http::Response AnswerInfer(const http::Request& request, const ModelPath& path, Pipeline& pipeline,
                           UploadGate& gate) {
  pb::ModelInferRequest message;
  message.set_model_name(ValidUtf8(path.name));
  message.set_model_version(ValidUtf8(path.version));
  BinaryOutputs binary;
  try {
    if (!request.query.empty()) {
      throw Error(Code::kInvalidArgument,
                  "This route takes no query. Put {} in the JSON's parameters.",
                  Quoted(request.query.begin()->first));
    }
    binary = ReadInferRequest(http::ReadBody(request, pipeline, gate),
                              request.header(kJsonLengthHeader), message);
  } catch (const Error& error) {
    return http::RefuseDetection(pipeline, error, message.id());
  }
  const auto result = http::Await<InferResult>(request, [&](const Call& call, auto done) {
    Infer(std::move(message), pipeline, call, std::move(done));
  });
  if (const auto* failed = std::get_if<Outcome>(&result))
    return http::Failure(std::get<Error>(failed->result));
  return InferReply(std::get<pb::ModelInferResponse>(result), binary);
}

http::Response AnswerAboutModel(const http::Request& request, const ModelPath& path,
                                Pipeline& pipeline) {
  if (path.action == "/ready") {
    return YesOrNo({{"name", ValidUtf8(path.name)}}, "ready",
                   IsModelReady(pipeline.engine(), path.name, path.version));
  }
  const std::string name = ServedName(pipeline.engine(), path.name, path.version);
  const auto described = http::Await<std::variant<ModelInfo, Error>>(
      request,
      [&](const Call& call, auto done) { pipeline.DescribeLoaded(name, call, std::move(done)); });
  if (const auto* error = std::get_if<Error>(&described)) return http::Failure(*error);
  const auto& model = std::get<ModelInfo>(described);
  return JsonReply(path.action == "/config" ? JsonOf(ConfigOf(model).config())
                                            : JsonOf(MetadataOf(model)));
}

}  // namespace

http::Handler WithRoutes(Pipeline& pipeline, UploadGate& gate, http::Handler otherwise) {
  const auto server = [](const http::Request&) { return JsonReply(JsonOf(DescribeServer())); };
  auto models = [&pipeline, &gate, otherwise = std::move(otherwise)](const http::Request& request) {
    if (!request.path.starts_with(kModelsPath)) return otherwise(request);
    const ModelPath path(request.path);
    const bool infers = path.action == "/infer";
    const std::string_view method = infers ? "POST" : "GET";
    if (request.method != method) return http::WrongMethod(request, method);
    return infers ? AnswerInfer(request, path, pipeline, gate)
                  : AnswerAboutModel(request, path, pipeline);
  };
  return http::MakeRouter({{"GET", "/v2", server}, {"GET", "/v2/", server}}, std::move(models));
}

http::Handler WithProbesAndErrors(const Pipeline& pipeline, http::Handler handler) {
  const auto live = [&pipeline](const http::Request&) {
    return YesOrNo({}, "live", !pipeline.LivenessFailure());
  };
  const auto ready = [&pipeline](const http::Request&) {
    return YesOrNo({}, "ready", pipeline.Ready());
  };
  return [router = http::MakeRouter(
              {{"GET", "/v2/health/live", live}, {"GET", "/v2/health/ready", ready}},
              std::move(handler))](const http::Request& request) {
    http::Response response = router(request);
    const bool is_ours = request.path == "/v2" || request.path.starts_with("/v2/");
    if (is_ours && !response.error.empty())
      response.body = JsonReply({{"error", response.error}}).body;
    return response;
  };
}

bool IsInferPath(std::string_view path) {
  return path.starts_with(kModelsPath) && ModelPath(path).action == "/infer";
}

}  // namespace boxserve::inference
