#include "server/inference/grpc_service.h"

#include <grpcpp/impl/proto_utils.h>
#include <grpcpp/impl/server_callback_handlers.h>

#include <deque>

#include "server/grpc/detect_calls.h"
#include "server/inference/descriptions.h"
#include "server/inference/infer.h"

namespace boxserve::inference {
namespace {

void ServeInfer(grpc::ByteBuffer& bytes, Pipeline& pipeline, const Call& call, UnaryDone done) {
  const auto finish = [done = std::move(done)](InferResult result) {
    if (const auto* failed = std::get_if<Outcome>(&result)) return done(ToProto(*failed).status());
    done(std::make_unique<pb::ModelInferResponse>(
        std::get<pb::ModelInferResponse>(std::move(result))));
  };
  pb::ModelInferRequest message;
  try {
    ParseBounded(bytes, message);
  } catch (const Error& error) {
    return finish(pipeline.Refuse(call, error));
  }
  Infer(std::move(message), pipeline, call, finish);
}

// Registers its methods as generated code would. They take bytes, as DetectionService's do.
class InferenceService : public grpc::Service {
 public:
  InferenceService(Pipeline& pipeline, OpenCalls& calls, GrpcPort& port) : pipeline_(pipeline) {
    Register("ModelInfer", grpc::internal::RpcMethod::BIDI_STREAMING,
             new grpc::internal::CallbackBidiHandler<grpc::ByteBuffer, google::protobuf::Message>(
                 [&](grpc::CallbackServerContext* context) {
                   return StartUnary(*context, pipeline, calls, port, ServeInfer);
                 }));

    AddQuery<pb::ServerLiveRequest, pb::ServerLiveResponse>(
        "ServerLive", Access::kOpen, [&](const auto&, auto& reply, const auto& finish) {
          reply.set_live(!pipeline.LivenessFailure());
          finish(nullptr);
        });
    AddQuery<pb::ServerReadyRequest, pb::ServerReadyResponse>(
        "ServerReady", Access::kOpen, [&](const auto&, auto& reply, const auto& finish) {
          reply.set_ready(pipeline.Ready());
          finish(nullptr);
        });
    AddQuery<pb::ServerMetadataRequest, pb::ServerMetadataResponse>(
        "ServerMetadata", Access::kToken, [](const auto&, auto& reply, const auto& finish) {
          reply = DescribeServer();
          finish(nullptr);
        });
    AddQuery<pb::ModelReadyRequest, pb::ModelReadyResponse>(
        "ModelReady", Access::kToken, [&](const auto& model, auto& reply, const auto& finish) {
          reply.set_ready(IsModelReady(pipeline.engine(), model.name(), model.version()));
          finish(nullptr);
        });
    AddDescription<pb::ModelMetadataRequest>("ModelMetadata", MetadataOf);
    AddDescription<pb::ModelConfigRequest>("ModelConfig", ConfigOf);
  }

 private:
  enum class Access { kOpen, kToken };

  void Register(std::string_view method, grpc::internal::RpcMethod::RpcType type,
                grpc::internal::MethodHandler* handler) {
    const std::string& path =
        paths_.emplace_back(fmt::format("/inference.GRPCInferenceService/{}", method));
    AddMethod(new grpc::internal::RpcServiceMethod(path.c_str(), type, nullptr));
    MarkMethodCallback(static_cast<int>(paths_.size()) - 1, handler);
  }

  // answer(question, reply, finish) either throws, or calls `finish` once, with an error or null.
  template <typename Question, typename Answer, typename Function>
  void AddQuery(std::string_view method, Access access, Function answer) {
    const auto handle = [this, access, answer](grpc::CallbackServerContext* context,
                                               const grpc::ByteBuffer* bytes, Answer* reply) {
      grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
      const auto finish = [context, reactor](const Error* error) {
        reactor->Finish(error ? ToGrpc(ToProto(*error), *context) : grpc::Status::OK);
      };
      try {
        const std::optional<Error> refusal =
            access == Access::kToken ? CheckToken(*context, pipeline_) : std::nullopt;
        if (refusal) throw Error(*refusal);
        grpc::ByteBuffer shared = *bytes;
        Question question;
        ParseBounded(shared, question);
        answer(question, *reply, finish);
      } catch (const Error& error) {
        finish(&error);
      }
      return reactor;
    };
    Register(method, grpc::internal::RpcMethod::NORMAL_RPC,
             new grpc::internal::CallbackUnaryHandler<grpc::ByteBuffer, Answer>(handle));
  }

  template <typename Question, typename Answer>
  void AddDescription(std::string_view method, Answer (*describe)(const ModelInfo&)) {
    AddQuery<Question, Answer>(
        method, Access::kToken,
        [this, describe](const Question& model, Answer& reply, const auto& finish) {
          pipeline_.DescribeLoaded(
              ServedName(pipeline_.engine(), model.name(), model.version()), {},
              [describe, &reply, finish](const std::variant<ModelInfo, Error>& result) {
                if (const auto* info = std::get_if<ModelInfo>(&result)) reply = describe(*info);
                finish(std::get_if<Error>(&result));
              });
        });
  }

  Pipeline& pipeline_;
  std::deque<std::string> paths_;  // gRPC keeps pointers to them.
};

}  // namespace

std::unique_ptr<grpc::Service> MakeGrpcService(Pipeline& pipeline, OpenCalls& calls,
                                               GrpcPort& port) {
  return std::make_unique<InferenceService>(pipeline, calls, port);
}

}  // namespace boxserve::inference
