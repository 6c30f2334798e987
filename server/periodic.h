#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>
#include <utility>

namespace boxserve {

// Runs `task` on a thread of its own after every `interval`, until it is destroyed. Declare it
// after the members that the task uses.
class Periodic {
 public:
  Periodic(std::chrono::milliseconds interval, std::function<void()> task)
      : thread_([interval, task = std::move(task)](const std::stop_token& stop) {
          std::mutex mutex;
          std::condition_variable_any stopped;
          std::unique_lock lock(mutex);
          while (!stopped.wait_for(lock, stop, interval, [&] { return stop.stop_requested(); })) {
            task();
          }
        }) {}

 private:
  std::jthread thread_;
};

}  // namespace boxserve
