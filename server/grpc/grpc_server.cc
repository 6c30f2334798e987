#include "server/grpc/grpc_server.h"

#include <absl/log/globals.h>
#include <absl/log/initialize.h>
#include <absl/log/log_sink.h>
#include <absl/log/log_sink_registry.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <climits>

#include "boxserve/v1/detection.grpc.pb.h"
#include "core/base/log.h"
#include "server/files.h"
#include "server/grpc/detect_calls.h"

namespace boxserve {
namespace {

// Beyond the engine's own limit, so that its refusal, which knows how long to wait, comes first.
constexpr int kSpareCalls = 256;
// What a call may send before its turn: a whole request, for most compressed pictures.
constexpr int kUnreadBytes = 256 << 10;
// Only reflection runs on threads of its own.
constexpr int kMostThreads = 16;
// For connections to close in order, and for health watchers, which never end by themselves.
constexpr std::chrono::seconds kGoodbye{1};

class Service : public v1::DetectionService::CallbackService {
 public:
  explicit Service(Pipeline& pipeline)
      : calls(pipeline.options().engine.limits.max_requests_in_flight + kSpareCalls),
        streams(pipeline.options().max_streams),
        gate(pipeline.options().max_upload_bytes, pipeline.options().max_request_bytes),
        pipeline_(pipeline) {
    // As the generated code does it, but with our reactors' types. On the wire a unary call is a
    // stream of one message; served as such, gRPC leaves it to us whether to read that message.
    constexpr int kDetect = 0, kDetectStream = 1;
    MarkMethodStreamed(kDetect, nullptr);
    MarkMethodCallback(
        kDetect,
        new grpc::internal::CallbackBidiHandler<grpc::ByteBuffer, v1::DetectResponse>(
            [this](auto* context) { return StartDetect(*context, pipeline_, calls, gate); }));
    MarkMethodCallback(
        kDetectStream,
        new grpc::internal::CallbackBidiHandler<grpc::ByteBuffer, Reply>(
            [this](auto* context) { return StartStream(*context, pipeline_, streams); }));
  }

  grpc::ServerUnaryReactor* ListModels(grpc::CallbackServerContext* context,
                                       const v1::ListModelsRequest* /*request*/,
                                       v1::ListModelsResponse* response) override {
    return Answer(*context, [&] { *response = ToProto(pipeline_.engine().ListModels()); });
  }

  grpc::ServerUnaryReactor* GetModel(grpc::CallbackServerContext* context,
                                     const v1::GetModelRequest* request,
                                     v1::GetModelResponse* response) override {
    return Answer(*context, [&] {
      *response->mutable_model() = ToProto(pipeline_.engine().GetModel(request->name()));
    });
  }

  grpc::ServerUnaryReactor* ListDevices(grpc::CallbackServerContext* context,
                                        const v1::ListDevicesRequest* /*request*/,
                                        v1::ListDevicesResponse* response) override {
    return Answer(*context, [&] { *response = ToProto(pipeline_.engine().ListDevices()); });
  }

  OpenCalls calls;
  OpenCalls streams;
  UploadGate gate;

 private:
  grpc::ServerUnaryReactor* Answer(grpc::CallbackServerContext& context,
                                   const std::function<void()>& fill) {
    std::optional<Error> failure = CheckToken(context, pipeline_);
    try {
      if (!failure) fill();
    } catch (const Error& error) {
      failure = error;
    }
    grpc::ServerUnaryReactor* reactor = context.DefaultReactor();
    reactor->Finish(failure ? ToGrpc(ToProto(*failure), context) : grpc::Status::OK);
    return reactor;
  }

  Pipeline& pipeline_;
};

std::shared_ptr<grpc::ServerCredentials> Credentials(const TlsOptions& tls) {
  if (tls.certificate.empty()) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions options;
  options.pem_key_cert_pairs.push_back({ReadFile(tls.key), ReadFile(tls.certificate)});
  if (!tls.peer_ca.empty()) {
    options.pem_root_certs = ReadFile(tls.peer_ca);
    options.client_certificate_request = GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY;
  }
  return grpc::SslServerCredentials(options);
}

int Saturate(int64_t value) { return static_cast<int>(std::min<int64_t>(value, INT_MAX)); }

void SetLimits(const ServeOptions& options, grpc::ServerBuilder& builder) {
  // Above ours, so that a request that is somewhat too large gets a refusal that names the flag,
  // and does not end its stream.
  builder.SetMaxReceiveMessageSize(Saturate(2 * options.max_request_bytes + (1 << 20)));
  // gRPC inflates a message before it checks its size.
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_DEFLATE, false);
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_GZIP, false);
  // Left to itself, gRPC lets each call send 4 MiB before we ask for any of it.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, kUnreadBytes);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_FRAME_SIZE, kUnreadBytes);
  // The last resort, and a blunt one: at its quota gRPC drops calls at random, accepted ones too,
  // and refuses connections. The upload gate keeps ordinary overload well below it.
  grpc::ResourceQuota quota("boxserve");
  builder.SetResourceQuota(quota.Resize(4 * options.max_upload_bytes).SetMaxThreads(kMostThreads));
}

void SetConnectionRules(const ServeOptions& options, grpc::ServerBuilder& builder) {
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  if (options.max_connection_age.count() > 0) {
    // Calls in progress, streams included, may take as long as they like to finish.
    builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_AGE_MS,
                               Saturate(options.max_connection_age.count()));
  }
  // Frees the stream of a camera that lost its power, and lets clients check on us likewise.
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 60'000);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 5'000);
}

class LibraryLogSink : public absl::LogSink {
 public:
  void Send(const absl::LogEntry& entry) override {
    // What they call errors are mostly a client's: a failed handshake, a message that is not UTF-8.
    const absl::LogSeverity severity = entry.log_severity();
    log::Write(severity == absl::LogSeverity::kFatal   ? log::Level::kError
               : severity == absl::LogSeverity::kError ? log::Level::kInfo
                                                       : log::Level::kDebug,
               entry.text_message(), {{"source", entry.source_basename()}});
  }
};

}  // namespace

struct GrpcServer::Impl {
  explicit Impl(Pipeline& pipeline) : service(pipeline) {}

  Service service;
  Address address;
  std::unique_ptr<grpc::Server> server;
};

GrpcServer::GrpcServer(Pipeline& pipeline) : impl_(std::make_unique<Impl>(pipeline)) {
  const ServeOptions& options = pipeline.options();
  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();

  grpc::ServerBuilder builder;
  Address& address = impl_->address = ResolveForListening(options.grpc, "--grpc");
  builder.AddListeningPort(address.ToString(), Credentials(options.tls), &address.port);
  builder.RegisterService(&impl_->service);
  SetLimits(options, builder);
  SetConnectionRules(options, builder);
  impl_->server = builder.BuildAndStart();
  if (!impl_->server) throw CannotListen(options.grpc, "--grpc", "gRPC could not start there");
  SetHealth(false, true);
}

GrpcServer::~GrpcServer() { impl_->server->Shutdown(std::chrono::system_clock::now()); }

const Address& GrpcServer::address() const { return impl_->address; }

int GrpcServer::open_streams() const { return impl_->service.streams.count(); }

void GrpcServer::SetHealth(bool ready, bool live) {
  grpc::HealthCheckServiceInterface& health = *impl_->server->GetHealthCheckService();
  health.SetServingStatus("", ready);
  health.SetServingStatus(v1::DetectionService::service_full_name(), ready);
  health.SetServingStatus("liveness", live);
}

void GrpcServer::Tick() { impl_->service.gate.ForgetStalled(Clock::now()); }

void GrpcServer::Interrupt() {
  impl_->service.streams.Interrupt();
  impl_->service.calls.Interrupt();
}

void GrpcServer::Stop() {
  Interrupt();
  impl_->service.streams.WaitUntilNone();
  impl_->service.calls.WaitUntilNone();
  impl_->server->Shutdown(std::chrono::system_clock::now() + kGoodbye);
}

void RouteLibraryLogs() {
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kFatal);
  absl::AddLogSink(new LibraryLogSink);  // Never freed, since threads may log during exit.
}

}  // namespace boxserve
