#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "core/scheduling/abandonable_thread.h"
#include "core/scheduling/batcher.h"

namespace boxserve {

// The part of running a batch that may never end. It owns everything that it uses.
class BatchRun {
 public:
  virtual ~BatchRun() = default;
  virtual void Execute(const std::stop_token& stop) noexcept = 0;
};

// Runs a Batcher's decisions on a thread for each lane. Thread-safe.
//
// The last device is the CPU, where a model's own code can loop. Two things keep that from harming
// other models. While slow runs hold all of its lanes, a model that has none gets a spare one. And
// a run that stalls is abandoned: it is asked to stop, and its lane gets a new thread. A GPU's
// runtime notices its stalls by itself, so a run there is abandoned only when it holds up a drain.
class Dispatcher {
 public:
  using Duration = std::chrono::steady_clock::duration;

  struct Options {
    std::vector<Lanes> lanes;
    std::chrono::microseconds max_wait{};
    Duration stall_timeout{};  // 0 means for ever.
    Duration drain_timeout{};  // What is left to a run after StartDraining, or after it stalled.
  };

  // Called once the lane is free, so that a caller's next request finds an idle server.
  using Reply = std::function<void()>;

  // None is called with a lock held, and none may throw. A prepared batch goes either to `conclude`
  // or to `abandon`, which leave in it only the jobs that have to run again.
  struct Handlers {
    std::function<std::shared_ptr<BatchRun>(const Batch&)> prepare;
    std::function<Reply(Batch&, BatchRun&)> conclude;
    // The run may still be executing, so nothing that it writes may be read.
    std::function<Reply(Batch&, const std::shared_ptr<const BatchRun>&)> abandon;
    // Takes a job that was cancelled or expired before it ran.
    std::function<void(std::unique_ptr<Job>)> shed;
  };

  Dispatcher(Options options, Handlers handlers);

  // Every submitted job must have been handled by now.
  ~Dispatcher();

  // Jobs that come together can share a batch even on an idle device.
  void Submit(Jobs jobs);

  void StartDraining();

 private:
  using TimePoint = Job::TimePoint;

  // Stands in for a target before the batcher, which thus uses spare lanes only when it should.
  struct Gate : BatchTarget {
    std::vector<Capacity> Capacities() const override;

    const Dispatcher* dispatcher = nullptr;
    const BatchTarget* target = nullptr;
    size_t job_count = 0;
  };

  // A prepared run. Whoever claims it first, its thread or the timer, deals with the batch.
  struct Attempt {
    std::shared_ptr<BatchRun> run;
    std::atomic<bool> claimed = false;
  };

  struct Lane {
    int device = 0;
    const BatchTarget* gate = nullptr;  // Null while the lane is free.
    TimePoint started;
    Batch batch;
    std::shared_ptr<Attempt> attempt;
    std::condition_variable wake;
    std::unique_ptr<AbandonableThread> thread;
  };

  bool OnCpu(const Lane& lane) const;
  bool HasCpuLaneFor(const Gate& gate) const;
  TimePoint StallTime(const Lane& lane) const;

  void StartThread(Lane& lane);
  void RunLane(Lane& lane, const std::stop_token& stop);
  void RunTimer();
  void AbandonStalledRuns(std::unique_lock<std::mutex>& lock);
  void FreeLaneAndUnlock(Lane& lane, size_t jobs_done, std::unique_lock<std::mutex>& lock);
  void DispatchAndUnlock(std::unique_lock<std::mutex>& lock);
  void LeaveGate(const BatchTarget* gate, size_t job_count);
  void SetAlarm(TimePoint time);

  const Options options_;
  const Handlers handlers_;
  std::mutex mutex_;
  Batcher batcher_;
  std::map<const BatchTarget*, Gate> gates_;  // By target, while it has jobs.
  bool stopping_ = false;
  std::optional<TimePoint> draining_since_;
  TimePoint alarm_ = TimePoint::max();
  std::condition_variable alarm_moved_;
  std::vector<std::unique_ptr<Lane>> lanes_;
  std::vector<std::unique_ptr<AbandonableThread>> abandoned_threads_;
  std::thread timer_;
};

}  // namespace boxserve
