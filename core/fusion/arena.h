#pragma once

#include <cstdint>

#include "kernels/conv/buffer.h"

namespace boxserve::fusion {

// Working memory on loan from a pool that all models share, so that a request meets pages that are
// already mapped. The pool holds as many buffers as were in use at once since it was last released.
class Arena {
 public:
  // A larger buffer is freed after use: one huge image must not set the size of the process.
  static constexpr int64_t kMaxKeptFloats = int64_t{64} << 20;

  explicit Arena(int64_t floats);
  ~Arena();
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;

  // Frees the buffers that are not on loan.
  static void ReleaseIdle();

  float* data() const { return buffer_.data(); }

 private:
  conv::Buffer buffer_;
};

}  // namespace boxserve::fusion
