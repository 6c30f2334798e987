#pragma once

#include <algorithm>
#include <atomic>
#include <memory>
#include <utility>

#include "server/grpc/detect_calls.h"
#include "server/grpc/ordered_stream.h"

namespace boxserve {

// Tells a connection, while it lives, that a call on it takes images.
class ImageCall {
 public:
  ImageCall(const grpc::CallbackServerContext& context, GrpcPort& port)
      : connection_(port.Find(context.peer())) {
    if (connection_) connection_->AddImageCall();
  }
  ImageCall(const ImageCall&) = delete;
  ~ImageCall() {
    if (connection_) connection_->RemoveImageCall();
  }

  Clock::time_point LastProgress() const {
    return connection_ ? connection_->LastProgress() : Clock::time_point();
  }

 private:
  const std::shared_ptr<GrpcConnection> connection_;
};

// The life of a call that takes a stream of images, from its token to its end. A subclass takes
// each frame in OnReadDone, completes it with a `Result`, and writes that as an `Answer`.
template <typename Answer, typename Result>
class ImageStream : public grpc::ServerBidiReactor<grpc::ByteBuffer, Answer>,
                    public OrderedStream<Result>::Transport {
 public:
  ImageStream(grpc::CallbackServerContext& context, Pipeline& pipeline, OpenCalls& streams,
              GrpcPort& port, std::string_view protocol)
      : pipeline_(pipeline),
        call_(CallOf(context, protocol)),
        context_(context),
        streams_(streams),
        image_call_(context, port) {}

  // It keeps `self`, which must be itself, until the call is done.
  void Start(std::shared_ptr<ImageStream> self) {
    self_ = std::move(self);
    if (auto error = CheckToken(context_, pipeline_)) return RefuseCall(std::move(*error));
    const bool added =
        streams_.Add(this, {.interrupt = [self = self_] { self->stream_.Interrupt(); }});
    if (!added) {
      return RefuseCall(Error(Code::kResourceExhausted,
                              "{} streams are open, which is the limit. Close one, or raise "
                              "--max-streams.",
                              pipeline_.options().max_streams)
                            .WithRetryAfter(kTransportRetryHint));
    }
    stream_.Start();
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

 protected:
  // Windows shrink as streams are added, to leave half of a model's queue to other callers.
  size_t Window() const override {
    if (tiled_) return 1;  // The tiles of one frame can fill that half by themselves.
    const ServeOptions& options = pipeline_.options();
    const Limits& limits = options.engine.limits;
    const int shared = std::min(limits.max_queue, limits.max_requests_in_flight) / 2;
    return std::clamp(shared / std::max(streams_.count(), 1), 1, options.stream_window);
  }

  // Keeps the call alive for work that is still out. Call it only while a frame is unanswered.
  std::shared_ptr<void> KeepAlive() const { return self_; }

  Pipeline& pipeline_;
  const Call call_;
  std::atomic<bool> tiled_ = false;
  grpc::ByteBuffer bytes_;
  OrderedStream<Result> stream_{*this};

 private:
  void Read() override { this->StartRead(&bytes_); }

  void End(StreamEnd end) override {
    if (end == StreamEnd::kInterrupted) {
      return this->Finish(ToGrpc(ToProto(ShuttingDown()), context_));
    }
    this->Finish(end == StreamEnd::kComplete ? grpc::Status::OK : grpc::Status::CANCELLED);
  }

  void RefuseCall(Error error) {
    refused_ = true;
    this->Finish(ToGrpc(ToProto(pipeline_.Refuse(call_, std::move(error))).status(), context_));
  }

  grpc::CallbackServerContext& context_;
  OpenCalls& streams_;
  const ImageCall image_call_;
  std::shared_ptr<ImageStream> self_;
  bool refused_ = false;  // Set before gRPC is given the reactor.
};

}  // namespace boxserve
