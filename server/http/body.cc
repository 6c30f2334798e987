#include "server/http/body.h"

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <optional>

namespace boxserve::http {
namespace {

constexpr std::chrono::milliseconds kHangUpCheckWhileWaiting{100};

class BodyReader {
 public:
  BodyReader(const Request& request, const Pipeline& pipeline, UploadGate& gate)
      : request_(request), pipeline_(pipeline), gate_(gate) {}

  std::string Read() {
    const BodyEnd end = request_.read_body([this](std::string_view piece) { Receive(piece); });
    if (auto error = pipeline_.CheckSize(received_bytes_)) throw std::move(*error);
    if (refusal_) throw Error(*refusal_);
    if (upload_ && upload_->state() == UploadGate::State::kDropped) {
      throw Error(upload_->why_dropped());
    }
    if (end == BodyEnd::kTooSlow) throw UploadStalled(pipeline_.options().client_timeout);
    if (end == BodyEnd::kBrokenOff) throw BrokenOff();
    return std::move(body_);
  }

 private:
  // After a refusal the rest is discarded, since many clients read no reply until all is sent.
  void Receive(std::string_view piece) {
    received_bytes_ += std::ssize(piece);
    if (refusal_) return;
    refusal_ = pipeline_.CheckSize(received_bytes_);
    // Room is asked for only now, so that a length that is merely claimed holds nobody up.
    if (!refusal_ && received_bytes_ > room_bytes_) refusal_ = WaitForMoreRoom();
    if (refusal_) {
      std::string().swap(body_);
      upload_.reset();
    } else {
      body_ += piece;
    }
  }

  std::optional<Error> WaitForMoreRoom() {
    const ServeOptions& options = pipeline_.options();
    room_bytes_ = request_.content_length > 0
                      ? static_cast<int64_t>(request_.content_length)
                      : std::min(2 * received_bytes_, options.max_request_bytes);
    if (!upload_) {
      upload_.emplace(gate_, received_bytes_,
                      [this](UploadGate::State state) { OnGateChange(state); });
    }
    upload_->Reserve(room_bytes_);

    const Clock::time_point deadline = Clock::now() + options.client_timeout;
    const auto decided = [this] { return upload_->state() != UploadGate::State::kWaiting; };
    std::unique_lock lock(mutex_);
    while (!changed_.wait_for(lock, kHangUpCheckWhileWaiting, decided)) {
      if (request_.client_has_gone()) return BrokenOff();
      if (Clock::now() >= deadline) return gate_.NoRoom();
    }
    lock.unlock();
    body_.reserve(room_bytes_);
    return std::nullopt;
  }

  void OnGateChange(UploadGate::State state) {
    if (state == UploadGate::State::kDropped) request_.stop_reading();
    const std::lock_guard lock(mutex_);
    changed_.notify_one();
  }

  Error BrokenOff() const {
    return Error(Code::kCancelled, "The body broke off after {} bytes.", received_bytes_.load());
  }

  const Request& request_;
  const Pipeline& pipeline_;
  UploadGate& gate_;
  std::string body_;
  std::atomic<int64_t> received_bytes_ = 0;
  int64_t room_bytes_ = kUngatedBytes;
  std::optional<Error> refusal_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::optional<UploadGate::Upload> upload_;
};

}  // namespace

std::string ReadBody(const Request& request, const Pipeline& pipeline, UploadGate& gate) {
  if (!request.header("Content-Encoding").empty()) {
    throw Error(Code::kInvalidArgument,
                "The body must not be under a Content-Encoding. Send it as it is.");
  }
  if (auto error = pipeline.CheckSize(request.content_length)) throw std::move(*error);
  return BodyReader(request, pipeline, gate).Read();
}

}  // namespace boxserve::http
