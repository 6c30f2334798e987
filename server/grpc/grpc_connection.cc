#include "server/grpc/grpc_connection.h"

#include <utility>

#include "server/units.h"

namespace boxserve {
namespace {

using grpc_event_engine::experimental::Slice;

Slice CopyToSlice(std::string_view bytes) {
  return Slice::FromCopiedBuffer(bytes.data(), bytes.size());
}

}  // namespace

GrpcConnection::GrpcConnection(std::unique_ptr<EventEngine::Endpoint> socket, const TlsContext& tls,
                               Options options)
    : options_(std::move(options)),
      socket_(std::move(socket)),
      pace_(kLeastProgressBytes, 0, UploadGate::Clock::now()) {
  if (tls) tls_.emplace(tls);
  uploads_.emplace(
      *options_.gate, [this](int64_t bytes) { return CheckMessageSize(bytes); },
      [this] {
        options_.events->Run([weak = weak_from_this()] {
          if (const auto self = weak.lock()) self->Resume([] {});
        });
      });
}

bool GrpcConnection::Read(Done done, SliceBuffer* buffer) {
  const std::lock_guard lock(mutex_);
  buffer->Clear();
  read_into_ = buffer;
  MoveBytes();
  const bool at_once = whole_frames_.Length() > 0;
  if (at_once) {
    std::exchange(read_into_, nullptr)->Swap(whole_frames_);
  } else {
    read_done_ = std::move(done);
  }
  CompleteOnOtherThreads();
  return at_once;
}

bool GrpcConnection::Write(Done done, SliceBuffer* data) {
  std::string frames(data->Length(), '\0');
  data->MoveFirstNBytesIntoBuffer(frames.size(), frames.data());
  const std::lock_guard lock(mutex_);
  if (failure_.ok()) unsent_ += uploads_->Send(frames);
  MoveBytes();
  const bool at_once = failure_.ok() && AllWritten();
  if (!at_once) write_done_ = std::move(done);
  CompleteOnOtherThreads();
  return at_once;
}

void GrpcConnection::Close() {
  std::unique_ptr<EventEngine::Endpoint> socket;  // Closed after the lock is released.
  const std::lock_guard lock(mutex_);
  socket = std::move(socket_);
  failure_.Update(absl::UnavailableError("The connection is closed."));
  uploads_.reset();
  whole_frames_.Clear();
  CompleteOnOtherThreads();
}

Pace::TimePoint GrpcConnection::LastProgress() {
  const std::lock_guard lock(mutex_);
  return uploads_ && uploads_->any_at_gate() ? UploadGate::Clock::now() : pace_.last_step();
}

std::optional<Error> GrpcConnection::CheckMessageSize(int64_t bytes) const {
  if (image_calls_ == 0) {
    return Error(Code::kResourceExhausted,
                 "The message is {} bytes. One that carries no image may have at most {}.", bytes,
                 FormatBytes(kUngatedBytes));
  }
  if (bytes <= options_.largest_message_bytes) return std::nullopt;
  return Error(Code::kResourceExhausted,
               "The message is {} bytes, far over the limit. Send a smaller or compressed image, "
               "or raise --max-request-bytes.",
               bytes);
}

// Only ever at the bottom of a thread's stack, where gRPC may safely be called back.
void GrpcConnection::Resume(const std::function<void()>& record_event) {
  std::unique_lock lock(mutex_);
  record_event();
  MoveBytes();
  Completions completions = TakeCompletions();
  lock.unlock();
  for (auto& complete : completions) complete();
}

void GrpcConnection::MoveBytes() {
  while (failure_.ok()) {
    if (!reading_) TakeFromSocket();
    const auto [to_client, to_server] = uploads_->TakeOwnFrames();
    unsent_ += to_client;
    if (!to_server.empty()) whole_frames_.Append(CopyToSlice(to_server));
    pace_.Update(uploads_->message_bytes(), UploadGate::Clock::now());
    if (!writing_) StartSocketWrite();

    const bool server_waits = read_into_ != nullptr && whole_frames_.Length() == 0;
    if (!server_waits || reading_ || !failure_.ok()) return;
    StartSocketRead();
  }
}

void GrpcConnection::TakeFromSocket() {
  const auto receive = [this](Slice slice) {
    uploads_->Receive(slice.as_string_view());
    unfinished_frame_.Append(std::move(slice));
  };
  while (from_socket_.Count() > 0 && failure_.ok()) {
    Slice slice = from_socket_.TakeFirst();
    if (!tls_) {
      receive(std::move(slice));
      continue;
    }
    const bool open = tls_->Decrypt(slice.as_string_view(),
                                    [&](std::string_view plain) { receive(CopyToSlice(plain)); });
    if (!open) failure_ = absl::UnavailableError("The TLS session has ended.");
  }
  const size_t whole_bytes = unfinished_frame_.Length() - uploads_->unfinished_bytes();
  unfinished_frame_.MoveFirstNBytesIntoSliceBuffer(whole_bytes, whole_frames_);
}

void GrpcConnection::StartSocketRead() {
  auto done = [self = shared_from_this()](const absl::Status& status) {
    self->Resume([&] {
      self->reading_ = false;
      self->failure_.Update(status);
    });
  };
  reading_ = !socket_->Read(std::move(done), &from_socket_, {});
}

void GrpcConnection::StartSocketWrite() {
  if (tls_ && tls_->established()) tls_->Encrypt(std::exchange(unsent_, {}));
  std::string bytes = tls_ ? tls_->TakeOutput() : std::exchange(unsent_, {});
  if (bytes.empty()) return;
  to_socket_.Clear();
  to_socket_.Append(Slice::FromCopiedString(std::move(bytes)));
  auto done = [self = shared_from_this()](const absl::Status& status) {
    self->Resume([&] {
      self->writing_ = false;
      self->failure_.Update(status);
    });
  };
  writing_ = !socket_->Write(std::move(done), &to_socket_, {});
}

GrpcConnection::Completions GrpcConnection::TakeCompletions() {
  Completions completions;
  const auto complete = [&](Done& done, const absl::Status& status) {
    completions.emplace_back(
        [done = std::exchange(done, nullptr), status]() mutable { done(status); });
  };
  if (write_done_ && (AllWritten() || !failure_.ok())) complete(write_done_, failure_);
  const bool readable = whole_frames_.Length() > 0;
  if (read_done_ && (readable || !failure_.ok())) {
    std::exchange(read_into_, nullptr)->Swap(whole_frames_);
    complete(read_done_, readable ? absl::OkStatus() : failure_);
  }
  return completions;
}

// gRPC must not be called back from within its own call.
void GrpcConnection::CompleteOnOtherThreads() {
  for (auto& complete : TakeCompletions()) options_.events->Run(std::move(complete));
}

}  // namespace boxserve
