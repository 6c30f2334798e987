#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <stop_token>

#include "core/scheduling/worker_pool.h"

namespace boxserve {

// The only threads that touch one GPU. cuDNN keeps its plans for each thread, so what a load warms
// here is warm for every request. And a call that the driver never returns from holds one of these,
// while whoever asked for it goes on. Thread-safe.
class DeviceThreads {
 public:
  // One batch computes at a time, which bounds the working memory, while the next ones upload.
  enum class Queue { kCompute, kUpload };

  enum class Outcome {
    kDone,
    kHung,       // It ran past the timeout, and did not end when asked to stop.
    kAbandoned,  // Abandon was called.
  };

  // It may outlive the call that asked for it, so it must own whatever it uses.
  using Work = std::function<void(const std::stop_token&)>;

  // A timeout of zero means none. It counts from when the work starts.
  explicit DeviceThreads(std::chrono::milliseconds timeout) : timeout_(timeout) {}

  // Waits for the work, and throws what it throws.
  [[nodiscard]] Outcome Run(Queue queue, const std::stop_token& stop, Work work);

  // Starts no more work, and lets go of everyone who waits.
  void Abandon();

  // Whether any work is running. The destructor would wait for it.
  bool busy() const;

 private:
  struct Call;
  void Execute(Call& call);

  const std::chrono::milliseconds timeout_;
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  bool abandoned_ = false;
  int running_ = 0;
  WorkerPool compute_{1};
  WorkerPool upload_{2};
};

}  // namespace boxserve
