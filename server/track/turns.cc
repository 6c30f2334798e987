#include "server/track/turns.h"

#include <utility>

#include "server/upload_gate.h"

namespace boxserve {

void Turns::Ask(const std::string& model, std::function<void()> granted) {
  std::unique_lock lock(mutex_);
  lines_[model].waiting.push_back(std::move(granted));
  Grant(model, std::move(lock));
}

void Turns::Return(const std::string& model) {
  std::unique_lock lock(mutex_);
  --lines_.at(model).taken;
  Grant(model, std::move(lock));
}

void Turns::Grant(const std::string& model, std::unique_lock<std::mutex> lock) {
  Line& line = lines_.at(model);
  if (line.taken < per_model_ && !line.waiting.empty()) {
    ++line.taken;
    due_.push_back(std::move(line.waiting.front()));
    line.waiting.pop_front();
  }
  if (line.taken == 0) lines_.erase(model);

  // A frame that is refused returns its turn at once. One loop keeps that from recursing.
  if (granting_) return;
  granting_ = true;
  while (!due_.empty()) {
    std::function<void()> granted = std::move(due_.front());
    due_.pop_front();
    lock.unlock();
    granted();
    granted = nullptr;  // What it holds is freed outside the lock.
    lock.lock();
  }
  granting_ = false;
}

std::optional<Error> Turns::Hold(int64_t bytes) {
  const std::scoped_lock lock(mutex_);
  // A frame that could never fit goes on to the engine, whose refusal says so.
  if (held_bytes_ > 0 && held_bytes_ + bytes > most_bytes_) {
    return Error(Code::kResourceExhausted,
                 "The server is overloaded: the frames of its videos hold its limit of {} bytes. "
                 "Send smaller or compressed frames, or raise --max-bytes-in-flight.",
                 most_bytes_)
        .WithRetryAfter(kTransportRetryHint);
  }
  held_bytes_ += bytes;
  return std::nullopt;
}

void Turns::Release(int64_t bytes) {
  const std::scoped_lock lock(mutex_);
  held_bytes_ -= bytes;
}

}  // namespace boxserve
