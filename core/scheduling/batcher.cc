#include "core/scheduling/batcher.h"

#include <algorithm>
#include <numeric>
#include <ranges>
#include <utility>

namespace boxserve {
namespace {

int Sum(const std::vector<int>& counts) { return std::reduce(counts.begin(), counts.end()); }

bool ShareBatch(const Job& first, const Job& other) {
  if (&first == &other) return true;
  return !first.alone && !other.alone && first.shape == other.shape &&
         first.pinned_device == other.pinned_device;
}

// Moves up to `most` matching jobs to the end of `taken`, and keeps the order of both.
template <typename Predicate>
void Extract(std::deque<std::unique_ptr<Job>>& jobs, size_t most, Predicate matches, Jobs& taken) {
  for (auto& job : jobs) {
    if (most == 0) break;
    if (!matches(*job)) continue;
    taken.push_back(std::move(job));
    --most;
  }
  std::erase(jobs, nullptr);
}

}  // namespace

Batcher::Batcher(std::vector<Lanes> lanes, std::chrono::microseconds max_wait)
    : lanes_(std::move(lanes)), max_wait_(max_wait), running_(lanes_.size()) {}

Batcher::Queue& Batcher::QueueOf(const BatchTarget* target) {
  Queue& queue = queues_[target];
  queue.running.resize(lanes_.size());
  return queue;
}

void Batcher::Push(std::unique_ptr<Job> job) {
  Queue& queue = QueueOf(job->target);
  queue.jobs.push_back(std::move(job));
}

void Batcher::PushFront(Jobs jobs) {
  for (auto& job : std::views::reverse(jobs)) {
    Queue& queue = QueueOf(job->target);
    queue.jobs.push_front(std::move(job));
  }
}

Jobs Batcher::Shed(TimePoint now) {
  Jobs shed;
  const auto unwanted = [&](const Job& job) { return job.deadline <= now || job.IsCancelled(); };
  for (auto& [target, queue] : queues_) Extract(queue.jobs, queue.jobs.size(), unwanted, shed);
  DropIdleQueues();
  return shed;
}

std::optional<Batch> Batcher::Next(TimePoint now) {
  // The target that holds the fewest lanes goes first, and equals take turns, so none starves.
  std::vector<std::pair<const BatchTarget* const, Queue>*> waiting;
  for (auto& entry : queues_) {
    if (!entry.second.jobs.empty()) waiting.push_back(&entry);
  }
  std::ranges::sort(waiting, {}, [](const auto* entry) {
    return std::tuple(Sum(entry->second.running), entry->second.last_turn,
                      entry->second.jobs.front()->queued_at);
  });
  for (auto* entry : waiting) {
    if (auto batch = NextOf(entry->first, entry->second, now)) return batch;
  }
  return std::nullopt;
}

std::optional<int> Batcher::ChooseDevice(const Queue& queue, const Job& job,
                                         const std::vector<Capacity>& capacities) const {
  const auto load = [&](int device) { return 1.0 * running_[device] / lanes_[device].per_target; };
  std::optional<int> best;
  for (int device = 0; std::cmp_less(device, lanes_.size()); ++device) {
    const bool allowed =
        job.pinned_device ? device == *job.pinned_device : capacities[device].takes_work;
    const bool has_lane = running_[device] < lanes_[device].total &&
                          queue.running[device] < lanes_[device].per_target;
    if (allowed && has_lane && (!best || load(device) < load(*best))) best = device;
  }
  return best;
}

std::optional<Batch> Batcher::NextOf(const BatchTarget* target, Queue& queue, TimePoint now) {
  const std::vector<Capacity> capacities = target->Capacities();
  for (const auto& candidate : queue.jobs) {
    const Job& first = *candidate;
    const std::optional<int> device = ChooseDevice(queue, first, capacities);
    if (!device) continue;

    const auto shares = [&](const Job& job) { return ShareBatch(first, job); };
    const int most = first.alone ? 1 : capacities[*device].max_batch;
    // Waiting for company only pays while the device has this target's work to get on with.
    const bool due =
        queue.running[*device] == 0 || now >= first.queued_at + max_wait_ ||
        std::ranges::count_if(queue.jobs, [&](const auto& job) { return shares(*job); }) >= most;
    if (!due) continue;

    Batch batch{.target = target, .device = *device};
    Extract(queue.jobs, most, shares, batch.jobs);
    ++running_[*device];
    ++queue.running[*device];
    queue.last_turn = ++turn_;
    return batch;
  }
  return std::nullopt;
}

void Batcher::Finish(const BatchTarget* target, int device) {
  --running_[device];
  --queues_.at(target).running[device];
  DropIdleQueues();
}

void Batcher::DropIdleQueues() {
  std::erase_if(queues_, [](const auto& entry) {
    return entry.second.jobs.empty() && Sum(entry.second.running) == 0;
  });
}

std::optional<Batcher::TimePoint> Batcher::NextEvent(TimePoint now) const {
  std::optional<TimePoint> next;
  for (const auto& [target, queue] : queues_) {
    for (const auto& job : queue.jobs) {
      next = std::min(next.value_or(TimePoint::max()), job->deadline);
      if (job->queued_at + max_wait_ > now) next = std::min(*next, job->queued_at + max_wait_);
    }
  }
  return next;
}

}  // namespace boxserve
