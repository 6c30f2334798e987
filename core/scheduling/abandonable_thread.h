#pragma once

#include <chrono>
#include <functional>
#include <future>
#include <stop_token>
#include <thread>
#include <utility>

namespace boxserve {

// A thread that may never end, because it runs a model's code or reads a file. Its owner need not
// wait for it, so while it could hang its function must use only what it owns.
class AbandonableThread {
 public:
  using TimePoint = std::chrono::steady_clock::time_point;

  explicit AbandonableThread(std::function<void(const std::stop_token&)> body) {
    std::promise<void> ending;
    ended_ = ending.get_future();
    thread_ = std::jthread(
        [body = std::move(body), ending = std::move(ending)](const std::stop_token& stop) mutable {
          body(stop);
          body = nullptr;
          ending.set_value();
        });
  }
  AbandonableThread(const AbandonableThread&) = delete;
  AbandonableThread& operator=(const AbandonableThread&) = delete;

  // Waits until the time given to Abandon at the latest, and for as long as it takes without one.
  ~AbandonableThread() {
    if (wait_until_ == TimePoint::max()) return;
    if (ended_.wait_until(wait_until_) == std::future_status::timeout) thread_.detach();
  }

  void Abandon(TimePoint wait_until) {
    wait_until_ = wait_until;
    thread_.request_stop();
  }

  bool ended() const {
    return ended_.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  }

 private:
  TimePoint wait_until_ = TimePoint::max();
  std::future<void> ended_;
  std::jthread thread_;
};

}  // namespace boxserve
