#include "core/scheduling/admission.h"

#include <algorithm>

#include "core/base/text.h"

namespace boxserve {
namespace {

using std::chrono::milliseconds;

constexpr milliseconds kShortestHint{20};
constexpr milliseconds kLongestHint{5'000};

void RefuseIfAbove(int64_t amount, int64_t limit, std::string_view unit, std::string_view flag) {
  if (amount <= limit) return;
  throw Error(Code::kResourceExhausted,
              "The image has {} {}, above the server's limit of {}. Send a smaller one, or raise "
              "{}.",
              amount, unit, limit, flag);
}

}  // namespace

// However many tiles it has, one request leaves half of the queue to others.
int Admission::Places(const Claim& claim) const {
  return std::min(claim.passes, std::max(1, limits_.max_queue / 2));
}

void Admission::RefuseIfTooLarge(const Claim& claim) const {
  RefuseIfAbove(claim.image_pixels, limits_.max_pixels, "pixels", "--max-pixels");
  std::string_view unit = "pixels";
  if (claim.pixels > claim.image_pixels) unit = "pixels once enlarged for the model";
  if (claim.passes > 1) unit = "pixels with its tiles";
  RefuseIfAbove(claim.pixels, limits_.max_pixels_in_flight, unit, "--max-pixels-in-flight");
  RefuseIfAbove(claim.bytes, limits_.max_bytes_in_flight, "bytes", "--max-bytes-in-flight");
}

Error Admission::Overloaded(std::string_view what, int64_t limit, std::string_view flag) const {
  // The retry hint is half the average latency: by then about half of what is in flight is done.
  const auto hint = std::clamp(std::chrono::duration_cast<milliseconds>(average_latency_ / 2),
                               kShortestHint, kLongestHint);
  return Error(Code::kResourceExhausted,
               "The server is overloaded: it has reached its limit of {} {} ({}). Try again in "
               "{} ms.",
               limit, what, flag, hint.count())
      .WithRetryAfter(hint);
}

void Admission::RefuseIfNoRoomForPixels(int64_t pixels) const {
  const int64_t in_flight = usage_.pixels + stalls_.summary().held_pixels;
  if (in_flight + pixels > limits_.max_pixels_in_flight) {
    throw Overloaded("pixels", limits_.max_pixels_in_flight, "--max-pixels-in-flight");
  }
}

void Admission::Count(const Claim& claim, int sign) {
  places_by_model_[claim.model] += sign * Places(claim);
  if (places_by_model_[claim.model] == 0) places_by_model_.erase(claim.model);
  usage_.requests += sign;
  usage_.passes += sign * claim.passes;
  usage_.bytes += sign * claim.bytes;
  usage_.pixels += sign * claim.pixels;
}

void Admission::Admit(const Claim& claim) {
  RefuseIfTooLarge(claim);
  const std::scoped_lock lock(mutex_);
  if (closed_) throw Error(Code::kUnavailable, "The server is shutting down. Try another.");

  const auto queued = places_by_model_.find(claim.model);
  if (queued != places_by_model_.end() && queued->second >= limits_.max_queue) {
    throw Overloaded("requests and tiles for " + Quoted(claim.model), limits_.max_queue,
                     "--max-queue");
  }
  if (usage_.requests >= limits_.max_requests_in_flight) {
    throw Overloaded("requests", limits_.max_requests_in_flight, "--max-requests-in-flight");
  }
  if (usage_.bytes + claim.bytes > limits_.max_bytes_in_flight) {
    throw Overloaded("bytes", limits_.max_bytes_in_flight, "--max-bytes-in-flight");
  }
  RefuseIfNoRoomForPixels(claim.pixels);
  Count(claim, +1);
  ++unanswered_;
}

void Admission::Enlarge(Claim& admitted, const Claim& larger) {
  RefuseIfTooLarge(larger);
  const std::scoped_lock lock(mutex_);
  RefuseIfNoRoomForPixels(larger.pixels - admitted.pixels);
  Count(admitted, -1);
  Count(larger, +1);
  admitted = larger;
}

void Admission::Release(const Claim& claim, std::chrono::nanoseconds latency) {
  const std::scoped_lock lock(mutex_);
  Count(claim, -1);
  average_latency_ += (latency - average_latency_) / 8;
}

void Admission::Answered() {
  const std::scoped_lock lock(mutex_);
  --unanswered_;
  if (unanswered_ == 0) all_answered_.notify_all();
}

void Admission::Close() {
  const std::scoped_lock lock(mutex_);
  closed_ = true;
}

void Admission::WaitUntilAnswered() {
  std::unique_lock lock(mutex_);
  all_answered_.wait(lock, [&] { return unanswered_ == 0; });
}

bool Admission::closed() const {
  const std::scoped_lock lock(mutex_);
  return closed_;
}

Admission::Usage Admission::usage() const {
  const std::scoped_lock lock(mutex_);
  Usage usage = usage_;
  usage.pixels += stalls_.summary().held_pixels;
  return usage;
}

int Admission::QueueDepth(const std::string& model) const {
  const std::scoped_lock lock(mutex_);
  const auto found = places_by_model_.find(model);
  return found == places_by_model_.end() ? 0 : found->second;
}

}  // namespace boxserve
