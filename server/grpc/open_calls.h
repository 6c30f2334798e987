#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <map>
#include <mutex>

namespace boxserve {

// The calls of one kind that are in progress: to limit them, and to see them out at shutdown.
class OpenCalls {
 public:
  explicit OpenCalls(int limit) : limit_(limit) {}

  struct Hooks {
    // Must end the call once what it has accepted is answered.
    std::function<void()> interrupt;
    // May be empty. Ends the call if its client has kept it waiting for this long.
    std::function<void(std::chrono::milliseconds)> drop_if_slow;
  };

  // False at the limit. The hooks may run before Add returns, or after Remove.
  [[nodiscard]] bool Add(const void* call, Hooks hooks);

  // Does nothing if the call was never added.
  void Remove(const void* call);

  // Interrupts every call, and from now on each as it is added.
  void Interrupt();

  void DropSlow(std::chrono::milliseconds patience);
  void WaitUntilNone();
  int count() const { return count_; }

 private:
  const int limit_;
  std::mutex mutex_;
  std::condition_variable none_;
  std::map<const void*, Hooks> calls_;
  std::atomic<int> count_ = 0;
  bool interrupted_ = false;
};

}  // namespace boxserve
