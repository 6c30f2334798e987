#include "core/scheduling/admission.h"

#include <algorithm>

#include "core/base/error.h"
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

void Admission::Admit(const Claim& claim) {
  const int64_t pixels = claim.pixels + claim.tile_pixels;
  RefuseIfAbove(claim.pixels, limits_.max_pixels, "pixels", "--max-pixels");
  RefuseIfAbove(pixels, limits_.max_pixels_in_flight,
                claim.passes > 1 ? "pixels with its tiles" : "pixels", "--max-pixels-in-flight");
  RefuseIfAbove(claim.bytes, limits_.max_bytes_in_flight, "bytes", "--max-bytes-in-flight");

  const std::scoped_lock lock(mutex_);
  if (closed_) throw Error(Code::kUnavailable, "The server is shutting down. Try another.");

  const auto overloaded = [&](std::string_view what, int64_t limit, std::string_view flag) {
    // In half a request's usual stay, half of the room has changed hands.
    const auto hint = std::clamp(std::chrono::duration_cast<milliseconds>(usual_stay_ / 2),
                                 kShortestHint, kLongestHint);
    return Error(Code::kResourceExhausted,
                 "The server is overloaded: it has reached its limit of {} {} ({}). Try again in "
                 "{} ms.",
                 limit, what, flag, hint.count())
        .WithRetryAfter(hint);
  };
  const auto queued = places_by_model_.find(claim.model);
  if (queued != places_by_model_.end() && queued->second >= limits_.max_queue) {
    throw overloaded("requests and tiles for " + Quoted(claim.model), limits_.max_queue,
                     "--max-queue");
  }
  if (usage_.requests >= limits_.max_requests_in_flight) {
    throw overloaded("requests", limits_.max_requests_in_flight, "--max-requests-in-flight");
  }
  if (usage_.bytes + claim.bytes > limits_.max_bytes_in_flight) {
    throw overloaded("bytes", limits_.max_bytes_in_flight, "--max-bytes-in-flight");
  }
  if (usage_.pixels + pixels > limits_.max_pixels_in_flight) {
    throw overloaded("pixels", limits_.max_pixels_in_flight, "--max-pixels-in-flight");
  }

  places_by_model_[claim.model] += Places(claim);
  usage_.passes += claim.passes;
  ++unanswered_;
  ++usage_.requests;
  usage_.bytes += claim.bytes;
  usage_.pixels += pixels;
}

void Admission::Release(const Claim& claim, std::chrono::nanoseconds held) {
  const std::scoped_lock lock(mutex_);
  usage_.passes -= claim.passes;
  places_by_model_[claim.model] -= Places(claim);
  if (places_by_model_[claim.model] == 0) places_by_model_.erase(claim.model);
  --usage_.requests;
  usage_.bytes -= claim.bytes;
  usage_.pixels -= claim.pixels + claim.tile_pixels;
  usual_stay_ += (held - usual_stay_) / 8;
}

void Admission::Answered() {
  const std::scoped_lock lock(mutex_);
  if (--unanswered_ == 0) all_answered_.notify_all();
}

void Admission::CloseAndWait() {
  std::unique_lock lock(mutex_);
  closed_ = true;
  all_answered_.wait(lock, [&] { return unanswered_ == 0; });
}

bool Admission::closed() const {
  const std::scoped_lock lock(mutex_);
  return closed_;
}

Admission::Usage Admission::usage() const {
  const std::scoped_lock lock(mutex_);
  return usage_;
}

int Admission::QueueDepth(const std::string& model) const {
  const std::scoped_lock lock(mutex_);
  const auto found = places_by_model_.find(model);
  return found == places_by_model_.end() ? 0 : found->second;
}

}  // namespace boxserve
