#include "server/grpc/detect_calls.h"

#include <grpcpp/impl/proto_utils.h>

#include <algorithm>

#include "core/base/text.h"
#include "server/grpc/ordered_stream.h"

namespace boxserve {
namespace {

// Clients drop a call whose metadata passes 8 KiB, and percent-encoding can triple a message.
constexpr size_t kLongestStatusMessage = 2000;

Call CallOf(const grpc::CallbackServerContext& context, std::string_view protocol) {
  Call call{.protocol = protocol};
  const auto now = std::chrono::system_clock::now();
  if (context.deadline() < now + std::chrono::years(1)) {
    call.deadline = Clock::now() + (context.deadline() - now);
  }
  return call;
}

// Empties `bytes`, so that the transport's memory is given back.
template <typename Message>
bool Parse(grpc::ByteBuffer& bytes, Message& message) {
  const bool parsed = grpc::SerializationTraits<Message>::Deserialize(&bytes, &message).ok();
  bytes.Clear();
  return parsed;
}

Error Unparsable(std::string_view type) {
  return Error(Code::kInvalidArgument,
               "The message is not a valid boxserve.v1.{}. Its strings must be UTF-8.", type);
}

Error NeverArrived() {
  return Error(Code::kCancelled, "The call ended before its request had arrived.");
}

Error ShuttingDown() {
  return Error(Code::kUnavailable, "The server is shutting down. Send the rest to another one.");
}

class DetectCall : public DetectReactor, public std::enable_shared_from_this<DetectCall> {
 public:
  DetectCall(grpc::CallbackServerContext& context, Pipeline& pipeline, OpenCalls& calls,
             UploadGate& gate)
      : context_(context),
        pipeline_(pipeline),
        calls_(calls),
        gate_(gate),
        call_(CallOf(context, "grpc")) {}

  void Start() {
    self_ = shared_from_this();
    if (auto error = CheckToken(context_, pipeline_)) return Refuse(std::move(*error));
    if (!calls_.Add(this, [self = self_] { self->Refuse(ShuttingDown()); })) {
      return Refuse(Error(Code::kResourceExhausted,
                          "The server is overloaded: {} calls are open. Try again shortly, or "
                          "raise --max-requests-in-flight.",
                          calls_.count())
                        .WithRetryAfter(kTransportRetryHint));
    }
    gate_.Enter(this, [self = self_] { self->Read(); });
  }

  void OnReadDone(bool ok) override {
    gate_.Leave(this, static_cast<int64_t>(bytes_.Length()));
    if (!ok) return Refuse(NeverArrived());
    auto message = std::make_shared<v1::DetectRequest>();
    if (!Parse(bytes_, *message)) return Refuse(Unparsable("DetectRequest"));
    if (!Decide()) return;
    pipeline_.Detect(std::move(message), call_,
                     [self = self_](Reply reply) { self->Answer(std::move(reply)); });
  }

  void OnCancel() override {
    *call_.cancelled = true;
    Refuse(NeverArrived());
  }

  void OnDone() override {
    const auto self = std::move(self_);
    gate_.Leave(this, 0);
    calls_.Remove(this);
  }

 private:
  // The lock keeps the read from following a Finish. It is recursive because gRPC may call back
  // from within StartRead.
  void Read() {
    const std::lock_guard lock(mutex_);
    if (!decided_) StartRead(&bytes_);
  }

  // True for the first to ask: an upload may finish just as a shutdown or its caller gives up.
  bool Decide() {
    const std::lock_guard lock(mutex_);
    return !std::exchange(decided_, true);
  }

  void Refuse(Error error) {
    if (Decide()) Answer(pipeline_.Refuse(call_, std::move(error)));
  }

  void Answer(Reply reply) {
    reply_ = std::move(reply);
    if (reply_.has_status()) return Finish(ToGrpc(reply_.status(), context_));
    StartWriteAndFinish(&reply_.response(), grpc::WriteOptions(), grpc::Status::OK);
  }

  grpc::CallbackServerContext& context_;
  Pipeline& pipeline_;
  OpenCalls& calls_;
  UploadGate& gate_;
  const Call call_;
  std::shared_ptr<DetectCall> self_;
  std::recursive_mutex mutex_;
  bool decided_ = false;
  grpc::ByteBuffer bytes_;
  Reply reply_;
};

class StreamCall : public StreamReactor,
                   public OrderedStream<Reply>::Transport,
                   public std::enable_shared_from_this<StreamCall> {
 public:
  StreamCall(grpc::CallbackServerContext& context, Pipeline& pipeline, OpenCalls& streams)
      : context_(context),
        pipeline_(pipeline),
        streams_(streams),
        call_(CallOf(context, "stream")) {}

  void Start() {
    self_ = shared_from_this();
    if (auto error = CheckToken(context_, pipeline_)) return Refuse(std::move(*error));
    if (!streams_.Add(this, [self = self_] { self->stream_.Interrupt(); })) {
      return Refuse(Error(Code::kResourceExhausted,
                          "{} streams are open, which is the limit. Close one, or raise "
                          "--max-streams.",
                          pipeline_.options().max_streams)
                        .WithRetryAfter(kTransportRetryHint));
    }
    stream_.Start();
  }

  void OnReadDone(bool ok) override {
    if (!ok) return stream_.OnLastFrame();
    const auto frame = std::make_shared<v1::DetectStreamRequest>();
    const bool parsed = Parse(bytes_, *frame);
    tiled_ = frame->request().has_tiling();
    const std::optional<uint64_t> number = stream_.OnFrame();
    if (!number) return;
    auto done = [self = self_, number = *number](Reply reply) {
      self->stream_.Complete(number, std::move(reply));
    };
    if (!parsed) return done(pipeline_.Refuse(call_, Unparsable("DetectStreamRequest")));
    pipeline_.Detect({frame, &frame->request()}, call_, std::move(done));
  }

  void OnWriteDone(bool ok) override { stream_.OnWritten(ok); }

  void OnCancel() override {
    *call_.cancelled = true;
    if (!refused_) stream_.Break();
  }

  void OnDone() override {
    const auto self = std::move(self_);
    streams_.Remove(this);
  }

 private:
  // Windows shrink as streams are added, to leave half of a model's queue to other callers.
  size_t Window() const override {
    if (tiled_) return 1;  // The tiles of one frame can fill that half by themselves.
    const ServeOptions& options = pipeline_.options();
    const Limits& limits = options.engine.limits;
    const int shared = std::min(limits.max_queue, limits.max_requests_in_flight) / 2;
    return std::clamp(shared / std::max(streams_.count(), 1), 1, options.stream_window);
  }

  void Read() override { StartRead(&bytes_); }
  void Write(const Reply& reply) override { StartWrite(&reply); }

  void End(StreamEnd end) override {
    if (end == StreamEnd::kInterrupted) return Finish(ToGrpc(ToProto(ShuttingDown()), context_));
    Finish(end == StreamEnd::kComplete ? grpc::Status::OK : grpc::Status::CANCELLED);
  }

  void Refuse(Error error) {
    refused_ = true;
    Finish(ToGrpc(pipeline_.Refuse(call_, std::move(error)).status(), context_));
  }

  grpc::CallbackServerContext& context_;
  Pipeline& pipeline_;
  OpenCalls& streams_;
  const Call call_;
  std::shared_ptr<StreamCall> self_;
  std::atomic<bool> tiled_ = false;
  bool refused_ = false;  // Set before gRPC is given the reactor.
  grpc::ByteBuffer bytes_;
  OrderedStream<Reply> stream_{*this};
};

}  // namespace

DetectReactor* StartDetect(grpc::CallbackServerContext& context, Pipeline& pipeline,
                           OpenCalls& calls, UploadGate& gate) {
  const auto call = std::make_shared<DetectCall>(context, pipeline, calls, gate);
  call->Start();
  return call.get();
}

StreamReactor* StartStream(grpc::CallbackServerContext& context, Pipeline& pipeline,
                           OpenCalls& streams) {
  const auto call = std::make_shared<StreamCall>(context, pipeline, streams);
  call->Start();
  return call.get();
}

std::optional<Error> CheckToken(const grpc::CallbackServerContext& context,
                                const Pipeline& pipeline) {
  const auto& metadata = context.client_metadata();
  const auto found = metadata.find("authorization");
  if (found == metadata.end()) return pipeline.CheckToken({});
  return pipeline.CheckToken({found->second.data(), found->second.size()});
}

grpc::Status ToGrpc(const v1::Status& status, grpc::CallbackServerContext& context) {
  if (status.retry_after_ms() > 0) {
    context.AddTrailingMetadata("grpc-retry-pushback-ms", std::to_string(status.retry_after_ms()));
  }
  const std::string& id = status.request_id();
  if (!id.empty() && std::ranges::all_of(id, [](char c) { return c > ' ' && c <= '~'; })) {
    context.AddTrailingMetadata("x-request-id", id);
  }
  return {static_cast<grpc::StatusCode>(status.code()),
          ValidUtf8(std::string_view(status.message()).substr(0, kLongestStatusMessage))};
}

}  // namespace boxserve
