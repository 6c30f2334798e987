#include "server/grpc/open_calls.h"

namespace boxserve {

bool OpenCalls::Add(const void* call, Hooks hooks) {
  std::unique_lock lock(mutex_);
  if (count_ >= limit_) return false;
  ++count_;
  calls_.emplace(call, hooks);
  const bool interrupted = interrupted_;
  lock.unlock();
  if (interrupted) hooks.interrupt();
  return true;
}

void OpenCalls::Remove(const void* call) {
  const std::lock_guard lock(mutex_);
  count_ -= static_cast<int>(calls_.erase(call));
  if (calls_.empty()) none_.notify_all();
}

void OpenCalls::Interrupt() {
  std::unique_lock lock(mutex_);
  if (interrupted_) return;
  interrupted_ = true;
  // An interrupted call may remove itself at once.
  const auto calls = calls_;
  lock.unlock();
  for (const auto& [call, hooks] : calls) hooks.interrupt();
}

void OpenCalls::DropSlow(std::chrono::milliseconds patience) {
  std::unique_lock lock(mutex_);
  const auto calls = calls_;
  lock.unlock();
  for (const auto& [call, hooks] : calls) {
    if (hooks.drop_if_slow) hooks.drop_if_slow(patience);
  }
}

void OpenCalls::WaitUntilNone() {
  std::unique_lock lock(mutex_);
  none_.wait(lock, [this] { return calls_.empty(); });
}

}  // namespace boxserve
