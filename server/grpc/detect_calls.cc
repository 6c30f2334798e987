#include "server/grpc/detect_calls.h"

#include <grpcpp/impl/proto_utils.h>
#include <grpcpp/support/proto_buffer_reader.h>

#include <algorithm>

#include "core/base/text.h"
#include "server/grpc/bounded_parse.h"
#include "server/grpc/image_stream.h"

namespace boxserve {
namespace {

// Clients drop a call whose metadata passes 8 KiB, and percent-encoding can triple a message.
constexpr size_t kLongestStatusMessage = 2000;

// What a message comes to: a request, or the reason why it is none.
struct Arrival {
  std::optional<OwnedRequest> owned;
  std::optional<Error> error;
  std::string request_id;
};

v1::DetectRequest& RequestIn(v1::DetectRequest& message) { return message; }
v1::DetectRequest& RequestIn(v1::DetectStreamRequest& frame) { return *frame.mutable_request(); }

template <typename Message>
Arrival Unpack(grpc::ByteBuffer& bytes) {
  Arrival arrival;
  try {
    Message message;
    ParseBounded(bytes, message);
    arrival.request_id = RequestIn(message).request_id();
    arrival.owned = FromProto(std::move(RequestIn(message)));
  } catch (const Error& error) {
    arrival.error = error;
  }
  return arrival;
}

void Run(Arrival arrival, Pipeline& pipeline, const Call& call, std::function<void(Reply)> done) {
  if (arrival.error) {
    done(ToProto(pipeline.Refuse(call, std::move(*arrival.error), arrival.request_id)));
    return;
  }
  pipeline.Detect(std::move(*arrival.owned), call,
                  [done = std::move(done)](const Outcome& outcome) { done(ToProto(outcome)); });
}

Error NeverArrived() {
  return Error(Code::kCancelled, "The call ended before its request had arrived.");
}

class DetectCall : public DetectReactor, public std::enable_shared_from_this<DetectCall> {
 public:
  DetectCall(grpc::CallbackServerContext& context, Pipeline& pipeline, OpenCalls& calls,
             GrpcPort& port, UnaryMethod* method)
      : method_(method),
        context_(context),
        pipeline_(pipeline),
        calls_(calls),
        image_call_(context, port),
        call_(CallOf(context, "grpc")) {}

  void Start() {
    self_ = shared_from_this();
    if (auto error = CheckToken(context_, pipeline_)) return Refuse(std::move(*error));
    const bool added =
        calls_.Add(this, {.interrupt = [self = self_] { self->Refuse(ShuttingDown()); },
                          .drop_if_slow = std::bind_front(&DetectCall::DropIfSlow, self_)});
    if (!added) {
      return Refuse(Error(Code::kResourceExhausted,
                          "The server is overloaded: {} calls are open. Try again shortly, or "
                          "raise --max-requests-in-flight.",
                          calls_.count())
                        .WithRetryAfter(kTransportRetryHint));
    }
    Read();
  }

  void OnReadDone(bool ok) override {
    if (!ok) return Refuse(NeverArrived());
    const bool first = Decide();
    if (!first) return;
    method_(bytes_, pipeline_, call_,
            [self = self_](UnaryReply reply) { self->Answer(std::move(reply)); });
  }

  void OnCancel() override {
    *call_.cancelled = true;
    Refuse(NeverArrived());
  }

  void OnDone() override {
    const auto self = std::move(self_);
    {
      const std::lock_guard lock(mutex_);
      waiting_since_.reset();  // The context is about to go.
    }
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
    if (decided_) return false;
    decided_ = true;
    waiting_since_.reset();
    return true;
  }

  // For a request that does not come, or a reply that is not taken.
  void DropIfSlow(std::chrono::milliseconds patience) {
    const std::lock_guard lock(mutex_);
    if (!waiting_since_ || Clock::now() - *waiting_since_ <= patience) return;
    if (Clock::now() - image_call_.LastProgress() <= patience) return;
    if (decided_) {
      context_.TryCancel();
    } else {
      Refuse(UploadStalled(patience));
    }
  }

  void Refuse(Error error) {
    const bool first = Decide();
    if (first) Answer(ToProto(pipeline_.Refuse(call_, std::move(error))).status());
  }

  void Answer(UnaryReply reply) {
    if (const auto* status = std::get_if<v1::Status>(&reply))
      return Finish(ToGrpc(*status, context_));
    reply_ = std::get<decltype(reply_)>(std::move(reply));
    {
      const std::lock_guard lock(mutex_);
      waiting_since_ = Clock::now();
    }
    StartWriteAndFinish(reply_.get(), grpc::WriteOptions(), grpc::Status::OK);
  }

  UnaryMethod* const method_;
  grpc::CallbackServerContext& context_;
  Pipeline& pipeline_;
  OpenCalls& calls_;
  const ImageCall image_call_;
  const Call call_;
  std::shared_ptr<DetectCall> self_;
  std::recursive_mutex mutex_;
  bool decided_ = false;
  std::optional<Clock::time_point> waiting_since_ = Clock::now();  // For the client.
  grpc::ByteBuffer bytes_;
  std::unique_ptr<google::protobuf::Message> reply_;
};

class StreamCall : public ImageStream<Reply, Reply> {
 public:
  using ImageStream::ImageStream;

  void OnReadDone(bool ok) override {
    if (!ok) return stream_.OnLastFrame();
    Arrival frame = Unpack<v1::DetectStreamRequest>(bytes_);
    tiled_ = frame.owned && frame.owned->request.tiling;
    const std::optional<uint64_t> number = stream_.OnFrame();
    if (!number) return;
    auto done = [this, alive = KeepAlive(), number = *number](Reply reply) {
      stream_.Complete(number, std::move(reply));
    };
    Run(std::move(frame), pipeline_, call_, std::move(done));
  }

 private:
  void Write(const Reply& reply) override { StartWrite(&reply); }
};

}  // namespace

void ServeDetect(grpc::ByteBuffer& bytes, Pipeline& pipeline, const Call& call, UnaryDone done) {
  Run(Unpack<v1::DetectRequest>(bytes), pipeline, call, [done = std::move(done)](Reply reply) {
    if (reply.has_status()) return done(reply.status());
    done(std::unique_ptr<google::protobuf::Message>(reply.release_response()));
  });
}

DetectReactor* StartUnary(grpc::CallbackServerContext& context, Pipeline& pipeline,
                          OpenCalls& calls, GrpcPort& port, UnaryMethod* method) {
  const auto call = std::make_shared<DetectCall>(context, pipeline, calls, port, method);
  call->Start();
  return call.get();
}

StreamReactor* StartStream(grpc::CallbackServerContext& context, Pipeline& pipeline,
                           OpenCalls& streams, GrpcPort& port) {
  const auto call = std::make_shared<StreamCall>(context, pipeline, streams, port, "stream");
  call->Start(call);
  return call.get();
}

Call CallOf(const grpc::CallbackServerContext& context, std::string_view protocol) {
  Call call{.protocol = protocol};
  const auto now = std::chrono::system_clock::now();
  if (context.deadline() < now + std::chrono::years(1)) {
    call.deadline = Clock::now() + (context.deadline() - now);
  }
  return call;
}

Error ShuttingDown() {
  return Error(Code::kUnavailable, "The server is shutting down. Send the rest to another one.");
}

void ParseBounded(grpc::ByteBuffer& bytes, google::protobuf::Message& message) {
  grpc::ByteBuffer taken;
  taken.Swap(&bytes);
  grpc::ProtoBufferReader to_check(&taken);
  if (!to_check.status().ok()) throw NeverArrived();
  CheckFieldLimits(to_check, *message.GetDescriptor());
  grpc::ProtoBufferReader to_parse(&taken);
  ParseChecked(to_parse, message);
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
