#include "server/track/frame_queue.h"

#include <optional>
#include <utility>

namespace boxserve {
namespace {

int64_t BytesOf(const OwnedRequest& frame) {
  return std::ssize(*frame.image_bytes) + frame.request.other_bytes;
}

}  // namespace

void FrameQueue::Push(uint64_t number, OwnedRequest frame) {
  if (auto error = turns_->Hold(BytesOf(frame))) {
    return host_.Complete(number, host_.Refuse(*std::move(error), frame.request.id));
  }
  {
    const std::scoped_lock lock(mutex_);
    waiting_.emplace(number, std::move(frame));
  }
  Advance();
}

// Skips the frames that are stale, and asks for a turn if one may run.
void FrameQueue::Advance() {
  const auto self = shared_from_this();  // The host lets go of it once the last frame has ended.
  Frames stale;
  std::optional<std::string> model;
  {
    const std::scoped_lock lock(mutex_);
    while (live_ && waiting_.size() > 1) stale.insert(waiting_.extract(waiting_.begin()));
    if (!asking_ && !waiting_.empty() && !(live_ && running_ > 0)) {
      asking_ = true;
      model = waiting_.begin()->second.request.model;
    }
  }
  for (auto& [number, frame] : stale) {
    turns_->Release(BytesOf(frame));
    host_.Skip(number, std::move(frame.request.id));
  }
  if (model) turns_->Ask(*model, [self, model = *model] { self->RunNext(model); });
}

void FrameQueue::RunNext(const std::string& model) {
  std::unique_lock lock(mutex_);
  const auto next = waiting_.extract(waiting_.begin());
  asking_ = false;
  ++running_;
  lock.unlock();
  host_.Run(next.key(), next.mapped(),
            std::bind_front(&FrameQueue::OnOutcome, shared_from_this(), next.key(), next.mapped(),
                            model));
  Advance();
}

void FrameQueue::OnOutcome(uint64_t number, const OwnedRequest& frame, const std::string& model,
                           Outcome outcome) {
  const auto leave = [self = shared_from_this(), number, model](std::optional<OwnedRequest> again) {
    {
      const std::scoped_lock lock(self->mutex_);
      --self->running_;
      if (again) self->waiting_.emplace(number, *std::move(again));
    }
    self->turns_->Return(model);
    self->Advance();
  };
  const auto* error = std::get_if<Error>(&outcome.result);
  if (error != nullptr && error->retry_after().count() > 0) {
    return host_.After(error->retry_after(), [leave, frame] { leave(frame); });
  }
  turns_->Release(BytesOf(frame));
  leave(std::nullopt);
  host_.Complete(number, std::move(outcome));
}

}  // namespace boxserve
