#include "core/scheduling/dispatcher.h"

#include <algorithm>
#include <utility>

namespace boxserve {
namespace {

// Cancellations, and devices that come back, do not announce themselves.
constexpr std::chrono::milliseconds kSweepInterval{50};

}  // namespace

Dispatcher::Dispatcher(const std::vector<Lanes>& lanes, std::chrono::microseconds max_wait,
                       Handlers handlers)
    : handlers_(std::move(handlers)), batcher_(lanes, max_wait) {
  for (int device = 0; std::cmp_less(device, lanes.size()); ++device) {
    for (int i = 0; i < lanes[device].total; ++i) {
      lanes_.emplace_back(std::make_unique<Lane>())->device = device;
    }
  }
  for (auto& lane : lanes_) lane->thread = std::thread([this, &lane] { RunLane(*lane); });
  timer_ = std::thread([this] { RunTimer(); });
}

Dispatcher::~Dispatcher() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  alarm_moved_.notify_one();
  timer_.join();
  for (auto& lane : lanes_) {
    lane->wake.notify_one();
    lane->thread.join();
  }
}

void Dispatcher::Submit(Jobs jobs) {
  std::unique_lock lock(mutex_);
  for (auto& job : jobs) {
    job->queued_at = std::chrono::steady_clock::now();
    batcher_.Push(std::move(job));
  }
  DispatchAndUnlock(lock);
}

void Dispatcher::DispatchAndUnlock(std::unique_lock<std::mutex>& lock) {
  const auto now = std::chrono::steady_clock::now();
  Jobs shed = batcher_.Shed(now);
  while (std::optional<Batch> batch = batcher_.Next(now)) {
    // Always the first free lane, so that light traffic keeps to one thread and its warm caches.
    Lane& lane = **std::ranges::find_if(
        lanes_, [&](const auto& each) { return each->device == batch->device && !each->busy; });
    lane.busy = true;
    lane.batch = std::move(batch);
    lane.wake.notify_one();
  }
  if (const auto event = batcher_.NextEvent(now)) {
    const auto alarm = std::min(*event, now + kSweepInterval);
    if (!alarm_ || alarm < *alarm_) {
      alarm_ = alarm;
      alarm_moved_.notify_one();
    }
  }
  lock.unlock();
  for (auto& job : shed) handlers_.shed(std::move(job));
}

void Dispatcher::RunLane(Lane& lane) {
  while (true) {
    std::unique_lock lock(mutex_);
    lane.wake.wait(lock, [&] { return lane.batch || stopping_; });
    if (!lane.batch) return;
    Batch batch = *std::exchange(lane.batch, std::nullopt);
    lock.unlock();

    const std::function<void()> reply = handlers_.run(batch);

    lock.lock();
    batcher_.PushFront(std::move(batch.jobs));
    batcher_.Finish(batch.target, batch.device);
    lane.busy = false;
    DispatchAndUnlock(lock);
    if (reply) reply();
  }
}

void Dispatcher::RunTimer() {
  std::unique_lock lock(mutex_);
  while (!stopping_) {
    if (!alarm_) {
      alarm_moved_.wait(lock);
    } else if (const auto alarm = *alarm_; std::chrono::steady_clock::now() < alarm) {
      alarm_moved_.wait_until(lock, alarm);
    } else {
      alarm_.reset();
      DispatchAndUnlock(lock);
      lock.lock();
    }
  }
}

}  // namespace boxserve
