#include "core/scheduling/dispatcher.h"

#include <algorithm>
#include <utility>

namespace boxserve {
namespace {

using std::chrono::steady_clock;

// Cancellations, devices that come back and runs that turn slow do not announce themselves.
constexpr std::chrono::milliseconds kSweepInterval{50};

constexpr std::chrono::seconds kSlowRun{1};
// Each lets one more model be slow without holding up the rest, at the cost of one run's memory.
constexpr int kSpareCpuLanes = 8;

std::vector<Lanes> WithSpareLanes(std::vector<Lanes> lanes) {
  lanes.back().total += kSpareCpuLanes;
  return lanes;
}

}  // namespace

Dispatcher::Dispatcher(Options options, Handlers handlers)
    : options_(std::move(options)),
      handlers_(std::move(handlers)),
      batcher_(WithSpareLanes(options_.lanes), options_.max_wait) {
  const std::vector<Lanes> lanes = WithSpareLanes(options_.lanes);
  for (int device = 0; std::cmp_less(device, lanes.size()); ++device) {
    for (int i = 0; i < lanes[device].total; ++i) {
      lanes_.emplace_back(std::make_unique<Lane>())->device = device;
    }
  }
  for (auto& lane : lanes_) StartThread(*lane);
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
    lane->thread.reset();
  }
}

void Dispatcher::Submit(Jobs jobs) {
  std::unique_lock lock(mutex_);
  for (auto& job : jobs) {
    Gate& gate = gates_[job->target];
    gate.dispatcher = this;
    gate.target = job->target;
    ++gate.job_count;
    job->target = &gate;
    job->queued_at = steady_clock::now();
    batcher_.Push(std::move(job));
  }
  DispatchAndUnlock(lock);
}

void Dispatcher::StartDraining() {
  const std::scoped_lock lock(mutex_);
  if (!draining_since_) draining_since_ = steady_clock::now();
  SetAlarm(*draining_since_);
}

std::vector<Capacity> Dispatcher::Gate::Capacities() const {
  std::vector<Capacity> capacities = target->Capacities();
  if (!dispatcher->HasCpuLaneFor(*this)) capacities.back().takes_work = false;
  return capacities;
}

bool Dispatcher::OnCpu(const Lane& lane) const {
  return lane.device == std::ssize(options_.lanes) - 1;
}

bool Dispatcher::HasCpuLaneFor(const Gate& gate) const {
  int busy = 0;
  bool holds_one = false;
  TimePoint latest_start = TimePoint::min();
  for (const auto& lane : lanes_) {
    if (!OnCpu(*lane) || lane->gate == nullptr) continue;
    ++busy;
    holds_one = holds_one || lane->gate == &gate;
    latest_start = std::max(latest_start, lane->started);
  }
  if (busy < options_.lanes.back().total) return true;
  return !holds_one && steady_clock::now() - latest_start >= kSlowRun;
}

Dispatcher::TimePoint Dispatcher::StallTime(const Lane& lane) const {
  TimePoint time = TimePoint::max();
  if (!lane.attempt) return time;
  if (OnCpu(lane) && options_.stall_timeout.count() > 0) {
    time = lane.started + options_.stall_timeout;
  }
  if (!draining_since_) return time;
  return std::min(time, std::max(lane.started, *draining_since_) + options_.drain_timeout);
}

void Dispatcher::SetAlarm(TimePoint time) {
  if (time >= alarm_) return;
  alarm_ = time;
  alarm_moved_.notify_one();
}

void Dispatcher::LeaveGate(const BatchTarget* gate, size_t job_count) {
  const auto found = gates_.find(static_cast<const Gate*>(gate)->target);
  found->second.job_count -= job_count;
  if (found->second.job_count == 0) gates_.erase(found);
}

void Dispatcher::DispatchAndUnlock(std::unique_lock<std::mutex>& lock) {
  const auto now = steady_clock::now();
  Jobs shed = batcher_.Shed(now);
  for (const auto& job : shed) LeaveGate(job->target, 1);
  while (std::optional<Batch> batch = batcher_.Next(now)) {
    // Always the first free lane, so that light traffic keeps to one thread and its warm caches.
    Lane& lane = **std::ranges::find_if(lanes_, [&](const auto& each) {
      return each->device == batch->device && each->gate == nullptr;
    });
    lane.gate = batch->target;
    lane.started = now;
    lane.batch = *std::move(batch);
    lane.wake.notify_one();
  }
  if (const auto event = batcher_.NextEvent(now)) SetAlarm(std::min(*event, now + kSweepInterval));
  lock.unlock();
  for (auto& job : shed) handlers_.shed(std::move(job));
}

void Dispatcher::FreeLaneAndUnlock(Lane& lane, size_t jobs_done,
                                   std::unique_lock<std::mutex>& lock) {
  batcher_.PushFront(std::move(lane.batch.jobs));
  batcher_.Finish(lane.gate, lane.device);
  LeaveGate(lane.gate, jobs_done);
  lane.gate = nullptr;
  lane.attempt.reset();
  DispatchAndUnlock(lock);
}

void Dispatcher::StartThread(Lane& lane) {
  lane.thread = std::make_unique<AbandonableThread>(
      [this, &lane](const std::stop_token& stop) { RunLane(lane, stop); });
}

void Dispatcher::RunLane(Lane& lane, const std::stop_token& stop) {
  while (true) {
    std::unique_lock lock(mutex_);
    lane.wake.wait(lock, [&] { return lane.gate != nullptr || stopping_; });
    if (lane.gate == nullptr) return;
    lock.unlock();

    const size_t job_count = lane.batch.jobs.size();
    auto attempt = std::make_shared<Attempt>(handlers_.prepare(lane.batch));
    lock.lock();
    lane.attempt = attempt;
    SetAlarm(StallTime(lane));
    lock.unlock();

    attempt->run->Execute(stop);
    const bool abandoned = attempt->claimed.exchange(true);
    if (abandoned) return;  // The dispatcher itself may be gone by now.
    const Reply reply = handlers_.conclude(lane.batch, *attempt->run);
    attempt->run.reset();

    lock.lock();
    FreeLaneAndUnlock(lane, job_count - lane.batch.jobs.size(), lock);
    if (reply) reply();
  }
}

void Dispatcher::AbandonStalledRuns(std::unique_lock<std::mutex>& lock) {
  std::erase_if(abandoned_threads_, [](const auto& thread) { return thread->ended(); });
  for (auto& lane : lanes_) {
    const auto now = steady_clock::now();
    if (now < StallTime(*lane)) {
      SetAlarm(StallTime(*lane));
      continue;
    }
    const bool came_back = lane->attempt->claimed.exchange(true);
    if (came_back) continue;
    lane->thread->Abandon(now + options_.drain_timeout);
    abandoned_threads_.push_back(std::move(lane->thread));

    lock.unlock();
    const size_t job_count = lane->batch.jobs.size();
    const Reply reply = handlers_.abandon(lane->batch, lane->attempt->run);
    lock.lock();

    StartThread(*lane);
    FreeLaneAndUnlock(*lane, job_count - lane->batch.jobs.size(), lock);
    if (reply) reply();
    lock.lock();
  }
}

void Dispatcher::RunTimer() {
  std::unique_lock lock(mutex_);
  while (!stopping_) {
    const TimePoint alarm = alarm_;
    if (alarm == TimePoint::max()) {
      alarm_moved_.wait(lock);
    } else if (steady_clock::now() < alarm) {
      alarm_moved_.wait_until(lock, alarm);
    } else {
      alarm_ = TimePoint::max();
      AbandonStalledRuns(lock);
      DispatchAndUnlock(lock);
      lock.lock();
    }
  }
}

}  // namespace boxserve
