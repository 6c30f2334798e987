#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <vector>

namespace boxserve {

// What one device can do for a target at this moment.
struct Capacity {
  int max_batch = 1;
  bool takes_work = false;  // A job pinned to the device goes there regardless.
};

// Whatever runs batches. The batcher knows no more of a model than this.
class BatchTarget {
 public:
  virtual ~BatchTarget() = default;

  // One for each device. At least one must take work. Called with the dispatcher's lock held.
  virtual std::vector<Capacity> Capacities() const = 0;
};

// Users derive from this to carry their own data.
struct Job {
  using TimePoint = std::chrono::steady_clock::time_point;

  virtual ~Job() = default;

  bool IsCancelled() const { return cancelled && *cancelled; }

  const BatchTarget* target = nullptr;  // Must outlive the job.
  uint64_t shape = 0;                   // Only jobs of one shape share a batch.
  bool alone = false;                   // It shares a batch with nothing.
  std::optional<int> pinned_device;
  TimePoint queued_at;
  TimePoint deadline = TimePoint::max();
  std::shared_ptr<const std::atomic<bool>> cancelled;
};

using Jobs = std::vector<std::unique_ptr<Job>>;

struct Batch {
  const BatchTarget* target = nullptr;
  int device = 0;
  Jobs jobs;
};

// How many batches a device runs at once.
struct Lanes {
  int total = 1;
  int per_target = 1;  // Fewer than `total` keeps a lane free of any one slow target.
};

// Decides which jobs run together, where and when. It has no threads, lock or clock of its own.
class Batcher {
 public:
  using TimePoint = Job::TimePoint;

  Batcher(std::vector<Lanes> lanes, std::chrono::microseconds max_wait);

  void Push(std::unique_ptr<Job> job);

  // Puts jobs that have to run again ahead of the others.
  void PushFront(Jobs jobs);

  // Removes the jobs that are cancelled or past their deadline.
  [[nodiscard]] Jobs Shed(TimePoint now);

  // The next batch to start, if one is due and a lane is free. It holds that lane until Finish.
  [[nodiscard]] std::optional<Batch> Next(TimePoint now);
  void Finish(const BatchTarget* target, int device);

  // The first time after `now` at which a wait or a deadline ends, or nothing if no job is queued.
  std::optional<TimePoint> NextEvent(TimePoint now) const;

 private:
  struct Queue {
    std::deque<std::unique_ptr<Job>> jobs;
    std::vector<int> running;  // Batches on each device.
    uint64_t last_turn = 0;
  };

  Queue& QueueOf(const BatchTarget* target);
  std::optional<int> ChooseDevice(const Queue& queue, const Job& job,
                                  const std::vector<Capacity>& capacities) const;
  std::optional<Batch> NextOf(const BatchTarget* target, Queue& queue, TimePoint now);
  void DropIdleQueues();

  std::vector<Lanes> lanes_;
  std::chrono::microseconds max_wait_;
  std::vector<int> running_;
  std::map<const BatchTarget*, Queue> queues_;
  uint64_t turn_ = 0;
};

}  // namespace boxserve
