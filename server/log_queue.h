#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <string>
#include <thread>

namespace boxserve {

// Writes lines to a descriptor, in order, from a thread of its own, so that a reader who has
// stopped holds up nobody else. All methods are thread-safe.
class LogQueue {
 public:
  LogQueue(int descriptor, size_t capacity_bytes);

  // Waits until every line is written or has failed.
  ~LogQueue();

  // Never waits for the reader. A line that does not fit is dropped.
  void Push(std::string line);

  // Waits, for at most `timeout`, until the queue is empty.
  void Flush(std::chrono::milliseconds timeout);

  // Lines that did not fit, or that the descriptor refused.
  uint64_t dropped_lines() const { return dropped_lines_; }

 private:
  void WriteUntilClosed();

  const int descriptor_;
  const size_t capacity_bytes_;
  std::atomic<uint64_t> dropped_lines_ = 0;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::string> lines_;  // The first stays here while it is being written.
  size_t queued_bytes_ = 0;
  bool closed_ = false;
  std::thread writer_;
};

// From now on, logging never waits for standard error's reader. exit() and std::terminate() flush
// what is queued.
void QueueTheLog();

// Gives the reader up to a second to take what is queued. Call it before any other way out.
void FlushLog();

uint64_t DroppedLogLines();

}  // namespace boxserve
