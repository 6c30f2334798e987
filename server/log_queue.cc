#include "server/log_queue.h"

#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <exception>
#include <string_view>
#include <utility>

#include "core/base/log_sink.h"

namespace boxserve {
namespace {

constexpr size_t kLogQueueBytes = 256 << 10;
constexpr std::chrono::seconds kLogFlushTimeout{1};

// Never destroyed: its thread may be stuck in a write, and others may log while the process exits.
std::atomic<LogQueue*> standard_error_queue = nullptr;

bool WriteWhole(int descriptor, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = write(descriptor, bytes.data(), bytes.size());
    if (count >= 0) {
      bytes.remove_prefix(count);
    } else if (errno == EAGAIN) {  // Whoever shares the descriptor has made it non-blocking.
      pollfd writable{.fd = descriptor, .events = POLLOUT};
      poll(&writable, 1, -1);
    } else if (errno != EINTR) {
      return false;
    }
  }
  return true;
}

}  // namespace

LogQueue::LogQueue(int descriptor, size_t capacity_bytes)
    : descriptor_(descriptor),
      capacity_bytes_(capacity_bytes),
      writer_([this] { WriteUntilClosed(); }) {}

LogQueue::~LogQueue() {
  std::unique_lock lock(mutex_);
  closed_ = true;
  changed_.notify_all();
  lock.unlock();
  writer_.join();
}

void LogQueue::Push(std::string line) {
  const std::lock_guard lock(mutex_);
  if (!lines_.empty() && queued_bytes_ + line.size() > capacity_bytes_) {
    ++dropped_lines_;
    return;
  }
  queued_bytes_ += line.size();
  lines_.push_back(std::move(line));
  changed_.notify_all();
}

void LogQueue::Flush(std::chrono::milliseconds timeout) {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, timeout, [this] { return lines_.empty(); });
}

void LogQueue::WriteUntilClosed() {
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [this] { return closed_ || !lines_.empty(); });
    if (lines_.empty()) return;
    const std::string& line = lines_.front();
    lock.unlock();
    const bool written = WriteWhole(descriptor_, line);
    if (!written) ++dropped_lines_;
    lock.lock();
    queued_bytes_ -= line.size();
    lines_.pop_front();
    if (lines_.empty()) changed_.notify_all();
  }
}

void QueueTheLog() {
  // A file has no reader to wait for, and written directly it loses no line in a crash.
  struct stat target{};
  if (fstat(STDERR_FILENO, &target) == 0 && S_ISREG(target.st_mode)) return;

  standard_error_queue = new LogQueue(STDERR_FILENO, kLogQueueBytes);
  log::SetSink([](std::string line) { standard_error_queue.load()->Push(std::move(line)); });
  std::atexit(FlushLog);
  static const std::terminate_handler usual_handler = std::get_terminate();
  std::set_terminate([] {
    FlushLog();
    usual_handler();
  });
}

void FlushLog() {
  if (LogQueue* queue = standard_error_queue) queue->Flush(kLogFlushTimeout);
}

uint64_t DroppedLogLines() {
  const LogQueue* queue = standard_error_queue;
  return queue ? queue->dropped_lines() : 0;
}

}  // namespace boxserve
