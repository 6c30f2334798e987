#include "core/fusion/arena.h"

#include <mutex>
#include <utility>
#include <vector>

namespace boxserve::fusion {
namespace {

struct Pool {
  std::mutex mutex;
  std::vector<conv::Buffer> idle;
};

Pool& SharedPool() {
  static Pool& pool = *new Pool;  // Never destroyed: a worker may outlive main.
  return pool;
}

}  // namespace

Arena::Arena(int64_t floats) {
  if (floats <= kMaxKeptFloats) {
    Pool& pool = SharedPool();
    const std::lock_guard lock(pool.mutex);
    if (!pool.idle.empty()) {
      buffer_ = std::move(pool.idle.back());
      pool.idle.pop_back();
    }
  }
  buffer_.Reserve(floats);
}

Arena::~Arena() {
  if (buffer_.size() > kMaxKeptFloats) return;
  Pool& pool = SharedPool();
  const std::lock_guard lock(pool.mutex);
  pool.idle.push_back(std::move(buffer_));
}

void Arena::ReleaseIdle() {
  std::vector<conv::Buffer> released;
  Pool& pool = SharedPool();
  const std::lock_guard lock(pool.mutex);
  released.swap(pool.idle);
}

}  // namespace boxserve::fusion
