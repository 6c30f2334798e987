#include "core/network/memory_cap.h"

#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/alloc_cpu.h>
#include <fmt/format.h>
#include <malloc.h>

#include <utility>

#include "core/base/fault.h"
#include "core/network/interpreter.h"

namespace boxserve {
namespace {

// LibTorch tells an allocator nothing but a size.
thread_local MemoryCap* active_cap = nullptr;

}  // namespace

class MemoryCap::Allocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    MemoryCap* cap = active_cap;
    if (cap != nullptr && std::cmp_greater(bytes, cap->limit_bytes_ - cap->used_bytes_)) {
      InRunContext([&](const RunContext&) {
        throw FaultError(
            {FaultKind::kHostOutOfMemory,
             fmt::format("it asks for {} MiB more, where all its tensors may take {} MiB",
                         bytes >> 20, cap->limit_bytes_ >> 20)});
      });
    }
    void* data = c10::alloc_cpu(bytes);
    if (cap != nullptr) cap->used_bytes_ += static_cast<int64_t>(malloc_usable_size(data));
    return {data, data, Free, c10::kCPU};
  }

  c10::DeleterFnPtr raw_deleter() const override { return Free; }

  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

 private:
  static void Free(void* data) {
    if (MemoryCap* cap = active_cap) {
      cap->used_bytes_ -= static_cast<int64_t>(malloc_usable_size(data));
    }
    c10::free_cpu(data);
  }
};

void MemoryCap::Install() {
  static Allocator& allocator = *new Allocator;  // Never destroyed: a tensor may outlive main.
  c10::SetCPUAllocator(&allocator);
}

MemoryCap::MemoryCap(int64_t bytes)
    : limit_bytes_(bytes), outer_(std::exchange(active_cap, this)) {}

MemoryCap::~MemoryCap() { active_cap = outer_; }

}  // namespace boxserve
