#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <functional>
#include <utility>
#include <vector>

namespace boxserve::kernels {

// The threads that a caller lends to a CPU kernel. As it stands, it is the calling thread alone;
// override ParallelFor and thread_count to lend more.
class Threads {
 public:
  virtual ~Threads() = default;

  // Calls `body(begin, end)` over parts of [0, count), worth a thread from `grain` items on.
  using Range = std::function<void(int64_t begin, int64_t end)>;
  virtual void ParallelFor(int64_t count, int64_t /*grain*/, const Range& body) { body(0, count); }

  // How many parts ParallelFor runs at once.
  virtual int thread_count() const { return 1; }

  // ParallelFor, balanced. Each thread works through its own run of tasks, so that it meets the
  // same part of the image in its cache from layer to layer, and then helps those that are behind.
  // It allocates nothing, since a network calls it for each of its layers.
  template <typename Body>
  void ForEachTask(int64_t tasks, const Body& body) {
    const int count = tasks > 1 ? thread_count() : 1;
    if (count <= 1) {
      for (int64_t task = 0; task < tasks; ++task) body(task);
      return;
    }
    thread_local std::vector<TaskRun> spare;
    std::vector<TaskRun> runs = std::exchange(spare, {});  // `body` may call this too.
    if (std::ssize(runs) < count) runs = std::vector<TaskRun>(count);
    for (int i = 0; i < count; ++i) {
      runs[i].next = tasks * i / count;
      runs[i].end = tasks * (i + 1) / count;
    }
    const auto work = [&](int64_t own, int64_t /*end*/) {
      for (int i = 0; i < count; ++i) runs[(own + i) % count].Finish(body);
    };
    ParallelFor(count, 1, std::cref(work));
    spare = std::move(runs);
  }

 private:
  struct alignas(64) TaskRun {
    std::atomic<int64_t> next;
    int64_t end;

    // Claims a quarter of what is left at a time. Each claim waits for the thread's earlier stores
    // to finish, which small tasks would feel.
    template <typename Body>
    void Finish(const Body& body) {
      for (int64_t left = 0; (left = end - next.load(std::memory_order_relaxed)) > 0;) {
        const int64_t count = (left + 3) / 4;
        const int64_t first = next.fetch_add(count, std::memory_order_relaxed);
        for (int64_t task = first; task < std::min(first + count, end); ++task) body(task);
      }
    }
  };
};

}  // namespace boxserve::kernels
