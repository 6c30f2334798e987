#include "core/scheduling/device_threads.h"

#include <algorithm>
#include <utility>

namespace boxserve {
namespace {

// How long work has to end once it is asked to stop. A model that only loops needs one turn.
constexpr std::chrono::milliseconds kLongestGrace{5'000};

}  // namespace

struct DeviceThreads::Call {
  Work work;
  std::stop_source stop;
  bool started = false;
  bool ended = false;
  std::exception_ptr thrown;
};

DeviceThreads::Outcome DeviceThreads::Run(Queue queue, const std::stop_token& stop, Work work) {
  const auto call = std::make_shared<Call>(std::move(work));
  const std::stop_callback pass_on(stop, [&] { call->stop.request_stop(); });
  std::unique_lock lock(mutex_);
  if (abandoned_) return Outcome::kAbandoned;
  (queue == Queue::kCompute ? compute_ : upload_).Post([this, call] { Execute(*call); });

  const auto over = [&] { return call->ended || abandoned_; };
  changed_.wait(lock, [&] { return call->started || abandoned_; });
  if (timeout_.count() == 0) {
    changed_.wait(lock, over);
  } else if (!changed_.wait_for(lock, timeout_, over)) {
    call->stop.request_stop();
    if (!changed_.wait_for(lock, std::min(timeout_, kLongestGrace), over)) return Outcome::kHung;
  }
  if (!call->ended) return Outcome::kAbandoned;
  if (call->thrown) std::rethrow_exception(std::exchange(call->thrown, nullptr));
  return Outcome::kDone;
}

void DeviceThreads::Execute(Call& call) {
  std::unique_lock lock(mutex_);
  if (abandoned_) return;
  call.started = true;
  ++running_;
  changed_.notify_all();
  lock.unlock();

  std::exception_ptr thrown;
  try {
    std::exchange(call.work, nullptr)(call.stop.get_token());
  } catch (...) {
    thrown = std::current_exception();
  }

  lock.lock();
  call.thrown = std::move(thrown);
  call.ended = true;
  --running_;
  changed_.notify_all();
}

void DeviceThreads::Abandon() {
  const std::scoped_lock lock(mutex_);
  abandoned_ = true;
  changed_.notify_all();
}

bool DeviceThreads::busy() const {
  const std::scoped_lock lock(mutex_);
  return running_ > 0;
}

}  // namespace boxserve
