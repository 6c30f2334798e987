#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include "boxserve/v1/detection.grpc.pb.h"
#include "core/base/strings.h"
#include "core/base/text.h"
#include "server/cli/detector.h"
#include "server/files.h"
#include "server/token.h"

namespace boxserve::cli {
namespace {

constexpr std::chrono::seconds kDescriptionTimeout{30};

std::shared_ptr<grpc::Channel> MakeChannel(const Target& target, const Address& address) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  arguments.SetLoadBalancingPolicyName("round_robin");
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 2000);
  if (!target.tls_server_name.empty()) arguments.SetSslTargetNameOverride(target.tls_server_name);
  if (IsLoopback(address.host)) arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);

  const TlsOptions& tls = target.certificates;
  if (tls.certificate.empty() != tls.key.empty()) {
    throw Error(Code::kInvalidArgument,
                "A client certificate needs both --tls-cert and --tls-key.");
  }
  const auto read = [](const std::filesystem::path& file) {
    return file.empty() ? std::string() : ReadFile(file);
  };
  const bool secure = target.tls || !target.tls_server_name.empty() || !tls.peer_ca.empty() ||
                      !tls.certificate.empty();
  return grpc::CreateCustomChannel(
      "dns:///" + address.ToString(),
      secure ? grpc::SslCredentials({read(tls.peer_ca), read(tls.key), read(tls.certificate)})
             : grpc::InsecureChannelCredentials(),
      arguments);
}

v1::Status StatusOf(const grpc::Status& status, const grpc::ClientContext& context) {
  v1::Status message;
  message.set_code(status.error_code());
  message.set_message(ValidUtf8(status.error_message()));
  for (const auto& [key, value] : context.GetServerTrailingMetadata()) {
    const std::string text(value.data(), value.size());
    if (key == "grpc-retry-pushback-ms") {
      message.set_retry_after_ms(ParseNumber<int>(text).value_or(0));
    }
    if (key == "x-request-id") message.set_request_id(ValidUtf8(text));
  }
  return message;
}

class GrpcClient : public Connection {
 public:
  explicit GrpcClient(const Target& target)
      : address_(target.server.value_or(ServeOptions().grpc)),
        channel_(MakeChannel(target, address_)),
        stub_(v1::DetectionService::NewStub(channel_)),
        token_(target.token_file.empty() ? "" : ReadToken(target.token_file)),
        timeout_(target.timeout) {}

  v1::Model GetModel(const std::string& name) override {
    v1::GetModelRequest request;
    request.set_name(name);
    v1::GetModelResponse response;
    Ask([&](auto* context) { return stub_->GetModel(context, request, &response); });
    return response.model();
  }

  v1::ListModelsResponse ListModels() override {
    v1::ListModelsResponse response;
    Ask([&](auto* context) { return stub_->ListModels(context, {}, &response); });
    return response;
  }

  void Detect(std::shared_ptr<const v1::DetectRequest> request,
              std::function<void(Reply)> done) override {
    struct Exchange {
      grpc::ClientContext context;
      Reply reply;
    };
    const auto exchange = std::make_shared<Exchange>();
    Prepare(exchange->context, timeout_);
    stub_->async()->Detect(&exchange->context, request.get(), exchange->reply.mutable_response(),
                           [exchange, request, done = std::move(done)](const grpc::Status& status) {
                             if (!status.ok()) {
                               *exchange->reply.mutable_status() =
                                   StatusOf(status, exchange->context);
                             }
                             done(std::move(exchange->reply));
                           });
  }

 private:
  void Ask(const std::function<grpc::Status(grpc::ClientContext*)>& call) const {
    grpc::ClientContext context;
    Prepare(context, kDescriptionTimeout);
    const grpc::Status status = call(&context);
    if (status.ok()) return;
    if (channel_->GetState(false) == GRPC_CHANNEL_READY) {
      throw Error(static_cast<Code>(status.error_code()), "{}", status.error_message());
    }
    throw Error(Code::kUnavailable,
                "Cannot reach a server at {}. Start one with `boxserve serve`, or name another "
                "with --server; if it uses TLS, give --tls-ca. ({})",
                address_.ToString(), status.error_message());
  }

  void Prepare(grpc::ClientContext& context, std::chrono::milliseconds timeout) const {
    if (!token_.empty()) context.AddMetadata("authorization", "Bearer " + token_);
    if (timeout.count() > 0) context.set_deadline(std::chrono::system_clock::now() + timeout);
  }

  Address address_;
  std::shared_ptr<grpc::Channel> channel_;
  std::unique_ptr<v1::DetectionService::Stub> stub_;
  std::string token_;
  std::chrono::milliseconds timeout_;
};

}  // namespace

std::unique_ptr<Connection> ConnectToServer(const Target& target) {
  return std::make_unique<GrpcClient>(target);
}

}  // namespace boxserve::cli
