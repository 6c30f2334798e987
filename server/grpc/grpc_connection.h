#pragma once

#include <grpc/event_engine/event_engine.h>
#include <grpc/event_engine/slice_buffer.h>

#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "server/grpc/http2_uploads.h"
#include "server/grpc/tls_session.h"

namespace boxserve {

using grpc_event_engine::experimental::EventEngine;
using grpc_event_engine::experimental::SliceBuffer;

// Stands between one client's socket and gRPC. It ends TLS, and lets Http2Uploads see the frames.
// It has no thread, and without TLS it copies none of the client's bytes. All methods are
// thread-safe.
class GrpcConnection : public std::enable_shared_from_this<GrpcConnection> {
 public:
  using Done = absl::AnyInvocable<void(absl::Status)>;

  struct Options {
    std::shared_ptr<EventEngine> events;
    std::shared_ptr<UploadGate> gate;
    int64_t largest_message_bytes = 0;
  };

  // `tls` is null for plain text.
  GrpcConnection(std::unique_ptr<EventEngine::Endpoint> socket, const TlsContext& tls,
                 Options options);

  // As an EventEngine::Endpoint's: true if it is done at once, and then `done` is not called.
  bool Read(Done done, SliceBuffer* buffer);
  bool Write(Done done, SliceBuffer* data);
  void Close();

  // Large messages are read only while a call that takes images is open. That keeps them from
  // callers with no token, and from health and reflection, which parse whatever they are sent.
  void AddImageCall() { ++image_calls_; }
  void RemoveImageCall() { --image_calls_; }

  // When messages last moved at the least rate. It is now while the gate is judging one.
  Pace::TimePoint LastProgress();

 private:
  using Completions = std::vector<absl::AnyInvocable<void()>>;

  std::optional<Error> CheckMessageSize(int64_t bytes) const;
  void Resume(const std::function<void()>& record_event);

  // These need the lock.
  void MoveBytes();
  void TakeFromSocket();
  void StartSocketRead();
  void StartSocketWrite();
  bool AllWritten() const { return !writing_ && unsent_.empty(); }
  Completions TakeCompletions();
  void CompleteOnOtherThreads();

  const Options options_;
  std::atomic<int> image_calls_ = 0;

  std::mutex mutex_;
  std::unique_ptr<EventEngine::Endpoint> socket_;  // Null once closed.
  std::optional<TlsSession> tls_;
  std::optional<Http2Uploads> uploads_;  // Empty once closed.
  Pace pace_;
  absl::Status failure_;

  bool reading_ = false;
  SliceBuffer from_socket_;
  SliceBuffer unfinished_frame_;
  SliceBuffer whole_frames_;
  SliceBuffer* read_into_ = nullptr;
  Done read_done_;

  bool writing_ = false;
  std::string unsent_;
  SliceBuffer to_socket_;
  Done write_done_;
};

}  // namespace boxserve
