#pragma once

#include <cstdint>

namespace boxserve {

// Limits the host memory that the tensors made on this thread hold at once, for as long as it
// lives. An allocation beyond the limit throws FaultError, before any of it is touched.
class MemoryCap {
 public:
  // Has LibTorch allocate through the caps. Call it before any thread uses LibTorch.
  static void Install();

  explicit MemoryCap(int64_t bytes);
  ~MemoryCap();
  MemoryCap(const MemoryCap&) = delete;
  MemoryCap& operator=(const MemoryCap&) = delete;

 private:
  class Allocator;

  const int64_t limit_bytes_;
  int64_t used_bytes_ = 0;
  MemoryCap* const outer_;
};

}  // namespace boxserve
