#include "core/ops/call.h"

#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>
#include <c10/core/DeviceGuard.h>
#include <sys/mman.h>

#include <map>
#include <memory>
#include <mutex>

#include "core/base/fault.h"
#include "core/ops/device_kernels.h"
#include "kernels/cpu/kernels.h"

namespace boxserve::ops {
namespace {

class KernelRegistry {
 public:
  struct Entry {
    std::shared_ptr<const kernels::Table> table;
    StreamGetter current_stream = nullptr;
  };

  static KernelRegistry& Instance() {
    static KernelRegistry registry;
    return registry;
  }

  void Set(c10::DeviceType type, const kernels::Table& table, StreamGetter current_stream) {
    const std::scoped_lock lock(mutex_);
    entries_[type] = {std::make_shared<kernels::Table>(table), current_stream};
  }

  Entry Get(c10::DeviceType type) {
    const std::scoped_lock lock(mutex_);
    return entries_[type];
  }

 private:
  KernelRegistry() { Set(c10::kCPU, kernels::cpu::Kernels(), nullptr); }

  std::mutex mutex_;
  std::map<c10::DeviceType, Entry> entries_;
};

Tensors RunOn(Op op, c10::Device device, CallBody body) {
  const c10::DeviceGuard guard(device);
  Call call(op, device);
  return body(call);
}

// glibc maps blocks of this size afresh each time, and faulting them in 4 KiB at a time takes
// longer than RoIAlign does to fill them. It is only advice, so a refusal is no error.
void PreferHugePages(void* block, size_t bytes) {
  constexpr size_t kAlwaysMapped = size_t{32} << 20;
  constexpr size_t kHugePage = size_t{2} << 20;
  if (bytes >= kAlwaysMapped && std::align(kHugePage, kHugePage, block, bytes) != nullptr) {
    madvise(block, bytes - bytes % kHugePage, MADV_HUGEPAGE);
  }
}

}  // namespace

void RegisterDeviceKernels(c10::DeviceType type, const kernels::Table& table,
                           StreamGetter current_stream) {
  KernelRegistry::Instance().Set(type, table, current_stream);
}

Call::Call(Op op, c10::Device device) : op_(op), device_(device) {
  const KernelRegistry::Entry entry = KernelRegistry::Instance().Get(device.type());
  table_ = entry.table;
  if (table_ == nullptr) ThrowNoKernel();
  if (entry.current_stream != nullptr) stream_ = entry.current_stream(device);
}

at::Tensor Call::Input(const at::Tensor& tensor, at::ScalarType type) const {
  return tensor.to(device_, type).contiguous();
}

at::Tensor Call::Output(at::IntArrayRef sizes, at::ScalarType type) const {
  at::Tensor output = at::empty(sizes, at::TensorOptions(type).device(device_));
  if (device_.is_cpu()) PreferHugePages(output.data_ptr(), output.nbytes());
  return output;
}

void* Call::Workspace(size_t bytes) {
  return borrowed_.emplace_back(Output({static_cast<int64_t>(bytes)}, at::kByte)).data_ptr();
}

const void* Call::UploadBytes(std::span<const std::byte> bytes) {
  const at::Tensor host = borrowed_.emplace_back(at::empty({std::ssize(bytes)}, at::kByte));
  std::ranges::copy(bytes, static_cast<std::byte*>(host.data_ptr()));
  return borrowed_.emplace_back(host.to(device_, at::kByte, /*non_blocking=*/true)).data_ptr();
}

void Call::ParallelFor(int64_t count, int64_t grain, const Range& body) {
  at::parallel_for(0, count, grain, body);
}

void Call::ThrowNoKernel() const {
  throw FaultError({FaultKind::kNoKernel, c10::str("this build has no ", Name(op_), " kernel for ",
                                                   c10::DeviceTypeName(device_.type()))});
}

Tensors RunAnywhere(Op op, Placement* placement, c10::Device device, CallBody body) {
  if (placement == nullptr || device.is_cpu()) return RunOn(op, device, body);
  if (!placement->MovesToCpu(op)) {
    try {
      return RunOn(op, device, body);
    } catch (const std::exception& error) {
      if (!placement->Recovers(op, error)) throw;
    }
  }
  return RunOn(op, c10::kCPU, body);
}

Tensors Run(Op op, Placement* placement, c10::Device device, CallBody body) {
  Tensors results = RunAnywhere(op, placement, device, body);
  for (at::Tensor& result : results) {
    if (result.device() != device) result = result.to(device);
  }
  return results;
}

std::vector<int32_t> ReadCounts(const at::Tensor& counts) {
  const at::Tensor host = counts.cpu();
  const auto* first = host.const_data_ptr<int32_t>();
  return {first, first + host.numel()};
}

}  // namespace boxserve::ops
