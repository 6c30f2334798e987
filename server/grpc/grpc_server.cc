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
#include "server/grpc/detect_calls.h"
#include "server/grpc/track_call.h"
#include "server/inference/grpc_service.h"
#include "server/log_queue.h"

namespace boxserve {
namespace {

// Beyond the engine's own limit, so that its refusal, which knows how long to wait, comes first.
constexpr int kSpareCalls = 256;
// Only reflection runs on threads of its own.
constexpr int kMostThreads = 16;
// For connections to close in order, and for health watchers, which never end by themselves.
constexpr std::chrono::seconds kGoodbye{1};

// Clients may ping every five seconds. The margin is for timers that fire early, and for pings that
// a network delays and then delivers close together.
constexpr int kLeastPingIntervalMs = 1'000;

int MostCalls(const ServeOptions& options) {
  return options.engine.limits.max_requests_in_flight + kSpareCalls;
}

// Above our limit on images, so that a request that is somewhat too large is refused with its id,
// and does not end its stream.
int64_t LargestMessage(const ServeOptions& options) {
  return 2 * options.max_request_bytes + (1 << 20);
}

// The last resort, and a blunt one: at its quota gRPC drops calls at random, accepted ones too, and
// refuses connections. The upload gate and the limits on calls keep well below it.
int64_t QuotaBytes(const ServeOptions& options) {
  const int64_t ungated_bytes = kUngatedBytes * (MostCalls(options) + options.max_streams);
  return 4 * options.max_upload_bytes + 2 * ungated_bytes;
}

// Registers its methods as the generated code does, but to take bytes, so that no message is parsed
// before its caller and its size are checked.
class Service : public v1::DetectionService::CallbackService {
 public:
  Service(Pipeline& pipeline, GrpcPort& port)
      : calls(MostCalls(pipeline.options())),
        streams(pipeline.options().max_streams),
        pipeline_(pipeline),
        turns_(std::make_shared<Turns>(pipeline.options().engine.limits)) {
    // On the wire a unary call is a stream of one message. Served as such, gRPC leaves it to us
    // whether to read that message.
    MarkMethodStreamed(IndexOf("Detect"), nullptr);
    AddStream<google::protobuf::Message>("Detect", [this, &port](auto* context) {
      return StartUnary(*context, pipeline_, calls, port, ServeDetect);
    });
    AddStream<Reply>("DetectStream", [this, &port](auto* context) {
      return StartStream(*context, pipeline_, streams, port);
    });
    AddStream<v1::TrackResponse>("Track", [this, &port](auto* context) {
      return StartTrack(*context, pipeline_, streams, port, turns_);
    });

    const Engine& engine = pipeline.engine();
    AddQuery<v1::ListModelsRequest>(
        "ListModels", [&engine](const auto&) { return ToProto(engine.ListModels()); });
    AddQuery<v1::ListDevicesRequest>(
        "ListDevices", [&engine](const auto&) { return ToProto(engine.ListDevices()); });
    AddQuery<v1::GetModelRequest>("GetModel", [&engine](const v1::GetModelRequest& request) {
      v1::GetModelResponse response;
      *response.mutable_model() = ToProto(engine.GetModel(request.name()));
      return response;
    });
  }

  OpenCalls calls;
  OpenCalls streams;

 private:
  static int IndexOf(const char* method) {
    const auto* file = v1::DetectRequest::descriptor()->file();
    return file->FindServiceByName("DetectionService")->FindMethodByName(method)->index();
  }

  template <typename Answer, typename Start>
  void AddStream(const char* method, Start start) {
    MarkMethodCallback(IndexOf(method),
                       new grpc::internal::CallbackBidiHandler<grpc::ByteBuffer, Answer>(start));
  }

  // A method that `answer` serves at once, or refuses by throwing.
  template <typename Question, typename Function>
  void AddQuery(const char* method, Function answer) {
    using Answer = std::invoke_result_t<Function, const Question&>;
    const auto handle = [this, answer](grpc::CallbackServerContext* context,
                                       const grpc::ByteBuffer* bytes, Answer* response) {
      grpc::Status status;
      try {
        if (auto error = CheckToken(*context, pipeline_)) throw std::move(*error);
        grpc::ByteBuffer shared = *bytes;
        Question question;
        ParseBounded(shared, question);
        *response = answer(question);
      } catch (const Error& error) {
        status = ToGrpc(ToProto(error), *context);
      }
      grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
      reactor->Finish(status);
      return reactor;
    };
    MarkMethodCallback(IndexOf(method),
                       new grpc::internal::CallbackUnaryHandler<grpc::ByteBuffer, Answer>(handle));
  }

  Pipeline& pipeline_;
  const std::shared_ptr<Turns> turns_;
};

int Saturate(int64_t value) { return static_cast<int>(std::min<int64_t>(value, INT_MAX)); }

void SetLimits(const ServeOptions& options, grpc::ServerBuilder& builder) {
  builder.SetMaxReceiveMessageSize(Saturate(LargestMessage(options)));
  // gRPC inflates a message before it checks its size.
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_DEFLATE, false);
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_GZIP, false);
  // Left to itself, gRPC lets each call send 4 MiB before we ask for any of it.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, Http2Uploads::kWindowBytes);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_FRAME_SIZE, Http2Uploads::kLargestFrameBytes);
}

void SetConnectionRules(const ServeOptions& options, grpc::ServerBuilder& builder) {
  if (options.max_connection_age.count() > 0) {
    // Calls in progress, streams included, may take as long as they like to finish.
    builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_AGE_MS,
                               Saturate(options.max_connection_age.count()));
  }
  const int timeout_ms = Saturate(options.client_timeout.count());
  builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, timeout_ms);
  // Frees the stream of a camera that lost its power, and lets clients check on us likewise.
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, timeout_ms);
  // The answer to a ping may queue behind an upload, so it gets longer. gRPC goes by the second
  // setting, for which it exports no name.
  const int answer_timeout_ms = Saturate(2 * options.client_timeout.count());
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, answer_timeout_ms);
  builder.AddChannelArgument("grpc.http2.ping_timeout_ms", answer_timeout_ms);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS,
                             kLeastPingIntervalMs);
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
    if (severity == absl::LogSeverity::kFatal) FlushLog();  // An abort follows.
  }
};

}  // namespace

struct GrpcServer::Impl {
  explicit Impl(Pipeline& pipeline)
      : options(pipeline.options()),
        quota("boxserve"),
        gate(std::make_shared<UploadGate>(options.max_upload_bytes, options.client_timeout)),
        port(options.grpc, pipeline.credentials(), quota, gate, LargestMessage(options)),
        service(pipeline, port),
        inference_service(inference::MakeGrpcService(pipeline, service.calls, port)) {
    quota.Resize(QuotaBytes(options)).SetMaxThreads(kMostThreads);
  }

  const ServeOptions& options;
  grpc::ResourceQuota quota;
  const std::shared_ptr<UploadGate> gate;
  GrpcPort port;
  Service service;
  const std::unique_ptr<grpc::Service> inference_service;
  std::unique_ptr<grpc::experimental::PassiveListener> listener;
  std::unique_ptr<grpc::Server> server;
};

GrpcServer::GrpcServer(Pipeline& pipeline) : impl_(std::make_unique<Impl>(pipeline)) {
  const ServeOptions& options = pipeline.options();
  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();

  grpc::ServerBuilder builder;
  // The port's connections do TLS themselves.
  builder.experimental().AddPassiveListener(grpc::InsecureServerCredentials(), impl_->listener);
  builder.SetResourceQuota(impl_->quota);
  builder.RegisterService(&impl_->service);
  builder.RegisterService(impl_->inference_service.get());
  SetLimits(options, builder);
  SetConnectionRules(options, builder);
  impl_->server = builder.BuildAndStart();
  if (!impl_->server) throw CannotListen(options.grpc, "--grpc", "gRPC could not start there");
  SetHealth(false, true);
  impl_->port.Start(*impl_->listener);
}

GrpcServer::~GrpcServer() {
  impl_->port.Close();
  impl_->server->Shutdown(std::chrono::system_clock::now());
}

const Address& GrpcServer::address() const { return impl_->port.address(); }

int GrpcServer::open_streams() const { return impl_->service.streams.count(); }

int64_t GrpcServer::upload_bytes() const { return impl_->gate->reserved_bytes(); }

void GrpcServer::SetHealth(bool ready, bool live) {
  grpc::HealthCheckServiceInterface& health = *impl_->server->GetHealthCheckService();
  health.SetServingStatus("", ready);
  health.SetServingStatus(v1::DetectionService::service_full_name(), ready);
  health.SetServingStatus("liveness", live);
}

void GrpcServer::DropSlowClients() {
  impl_->gate->DropSlowUploads(Clock::now());
  OpenCalls& calls = impl_->service.calls;
  std::chrono::milliseconds patience = impl_->options.client_timeout;
  const bool nearly_full = calls.count() > MostCalls(impl_->options) - kSpareCalls / 2;
  if (nearly_full) patience = std::min<std::chrono::milliseconds>(patience, kCrowdedPatience);
  calls.DropSlow(patience);
}

void GrpcServer::Interrupt() {
  impl_->service.streams.Interrupt();
  impl_->service.calls.Interrupt();
}

void GrpcServer::Stop() {
  Interrupt();
  impl_->service.streams.WaitUntilNone();
  impl_->service.calls.WaitUntilNone();
  impl_->port.Close();
  impl_->server->Shutdown(std::chrono::system_clock::now() + kGoodbye);
}

void RouteLibraryLogs() {
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kFatal);
  absl::AddLogSink(new LibraryLogSink);  // Never freed, since threads may log during exit.
}

}  // namespace boxserve
