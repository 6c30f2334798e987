#include "server/upload_gate.h"

#include <algorithm>
#include <utility>

#include "server/units.h"

namespace boxserve {
namespace {

// While others wait, an upload must keep the pace at which all of it would arrive in this time.
constexpr std::chrono::seconds kLongestCrowdedUpload{60};

}  // namespace

Error UploadStalled(std::chrono::milliseconds client_timeout) {
  return Error(Code::kDeadlineExceeded,
               "The request arrived too slowly: less than {} in {}. Send it again, or raise "
               "--client-timeout.",
               FormatBytes(kLeastProgressBytes), FormatDuration(client_timeout));
}

UploadGate::Upload::Upload(UploadGate& gate, const std::atomic<int64_t>& arrived_bytes,
                           std::function<void(State)> on_change)
    : gate_(gate), arrived_bytes_(arrived_bytes), on_change_(std::move(on_change)) {}

UploadGate::Upload::~Upload() {
  const std::lock_guard lock(gate_.mutex_);
  gate_.Remove(*this, Clock::now());
}

void UploadGate::Upload::Reserve(int64_t bytes, Clock::time_point now) {
  const std::lock_guard lock(gate_.mutex_);
  if (state_ == State::kDropped) return;
  // Each megabyte counts as arriving a second later. So a photo does not queue behind a crowd of
  // huge uploads, and a huge one still gets its turn.
  if (held_bytes_ == 0) rank_ = now + std::chrono::microseconds(bytes);
  wanted_bytes_ = bytes;
  state_ = State::kWaiting;
  std::erase(gate_.reading_, this);
  gate_.waiting_.push_back(this);
  gate_.AdmitWhatFits(now);
}

void UploadGate::DropSlowUploads(Clock::time_point now) {
  const std::lock_guard lock(mutex_);
  for (Upload* upload : std::vector(reading_)) {
    upload->least_pace_.Update(upload->arrived_bytes_, now);
    upload->crowded_pace_.Update(upload->arrived_bytes_, now);
    if (now - upload->least_pace_.last_step() > client_timeout_) {
      Drop(*upload, UploadStalled(client_timeout_), now);
    } else if (!waiting_.empty() && now - upload->crowded_pace_.last_step() > kCrowdedPatience) {
      Drop(*upload,
           Error(Code::kResourceExhausted,
                 "The request arrived too slowly while others waited for its room. Send it again, "
                 "or raise --max-upload-bytes.")
               .WithRetryAfter(kTransportRetryHint),
           now);
    }
  }
}

Error UploadGate::NoRoom() const {
  return Error(Code::kResourceExhausted,
               "The server is overloaded: uploads in progress fill {}. Try again shortly, or "
               "raise --max-upload-bytes.",
               FormatBytes(budget_bytes_))
      .WithRetryAfter(kTransportRetryHint);
}

void UploadGate::AdmitWhatFits(Clock::time_point now) {
  while (!waiting_.empty()) {
    // One that is growing goes first, since it holds room while it waits.
    Upload& next = **std::ranges::min_element(waiting_, {}, [](const Upload* upload) {
      return std::pair(upload->held_bytes_ == 0, upload->rank_);
    });
    const int64_t more_bytes = next.wanted_bytes_ - next.held_bytes_;
    // With nothing being read, no room would ever come free.
    if (!reading_.empty() && reserved_bytes_ + more_bytes > budget_bytes_) return;

    std::erase(waiting_, &next);
    reading_.push_back(&next);
    reserved_bytes_ += more_bytes;
    next.held_bytes_ = next.wanted_bytes_;
    next.least_pace_ = Pace(kLeastProgressBytes, next.arrived_bytes_, now);
    next.crowded_pace_ = Pace(next.held_bytes_ / (kLongestCrowdedUpload / kCrowdedPatience),
                              next.arrived_bytes_, now);
    next.state_ = State::kReading;
    next.on_change_(State::kReading);
  }
}

void UploadGate::Drop(Upload& upload, Error reason, Clock::time_point now) {
  upload.why_dropped_ = std::move(reason);
  upload.state_ = State::kDropped;
  upload.on_change_(State::kDropped);
  Remove(upload, now);
}

void UploadGate::Remove(Upload& upload, Clock::time_point now) {
  std::erase(waiting_, &upload);
  std::erase(reading_, &upload);
  reserved_bytes_ -= std::exchange(upload.held_bytes_, 0);
  AdmitWhatFits(now);
}

}  // namespace boxserve
