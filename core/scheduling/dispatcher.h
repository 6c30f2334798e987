#pragma once

#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "core/scheduling/batcher.h"

namespace boxserve {

// Runs a Batcher's decisions on a thread for each lane. Thread-safe.
class Dispatcher {
 public:
  // Neither handler is called with a lock held, and neither may throw.
  struct Handlers {
    // Runs the batch, and leaves in it only the jobs that have to run again. What it returns is
    // called once the lane is free, so that a caller's next request finds an idle server.
    std::function<std::function<void()>(Batch&)> run;
    // Takes a job that was cancelled or expired before it ran.
    std::function<void(std::unique_ptr<Job>)> shed;
  };

  Dispatcher(const std::vector<Lanes>& lanes, std::chrono::microseconds max_wait,
             Handlers handlers);

  // Every submitted job must have been handled by now.
  ~Dispatcher();

  // Jobs that come together can share a batch even on an idle device.
  void Submit(Jobs jobs);

 private:
  struct Lane {
    int device = 0;
    bool busy = false;
    std::optional<Batch> batch;
    std::condition_variable wake;
    std::thread thread;
  };

  void DispatchAndUnlock(std::unique_lock<std::mutex>& lock);
  void RunLane(Lane& lane);
  void RunTimer();

  const Handlers handlers_;
  std::mutex mutex_;
  Batcher batcher_;
  bool stopping_ = false;
  std::optional<Job::TimePoint> alarm_;
  std::condition_variable alarm_moved_;
  std::vector<std::unique_ptr<Lane>> lanes_;
  std::thread timer_;
};

}  // namespace boxserve
