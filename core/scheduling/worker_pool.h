#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

namespace boxserve {

// Runs functions on a fixed set of threads, oldest first. The destructor finishes
// what was posted.
class WorkerPool {
 public:
  explicit WorkerPool(int threads) {
    for (int i = 0; i < threads; ++i) {
      threads_.emplace_back([this](const std::stop_token& stop) { Run(stop); });
    }
  }

  void Post(std::function<void()> item) {
    const std::scoped_lock lock(mutex_);
    items_.push_back(std::move(item));
    posted_.notify_one();
  }

 private:
  void Run(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (posted_.wait(lock, stop, [&] { return !items_.empty(); })) {
      std::function<void()> item = std::move(items_.front());
      items_.pop_front();
      lock.unlock();
      item();
      item = nullptr;  // What it holds is freed outside the lock.
      lock.lock();
    }
  }

  std::mutex mutex_;
  std::condition_variable_any posted_;
  std::deque<std::function<void()>> items_;
  std::vector<std::jthread> threads_;  // Last, so that they stop first.
};

}  // namespace boxserve
