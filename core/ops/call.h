#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/FunctionRef.h>

#include <memory>
#include <span>
#include <vector>

#include "core/ops/placement.h"
#include "kernels/kernels.h"

// How an operator reaches its kernel. Private to this folder, because it includes LibTorch.
namespace boxserve::ops {

using Tensors = std::vector<at::Tensor>;

// One attempt to run an operator on one device. It lends the kernel LibTorch's allocator, current
// stream and threads.
class Call final : public kernels::Context {
 public:
  Call(Op op, c10::Device device);

  c10::Device device() const { return device_; }

  // Dense and on this device, copied only if need be.
  at::Tensor Input(const at::Tensor& tensor, at::ScalarType type = at::kFloat) const;
  at::Tensor Output(at::IntArrayRef sizes, at::ScalarType type = at::kFloat) const;

  // A copy on the device that lasts as long as the call, made without waiting for the stream.
  template <typename T>
  const T* Upload(const std::vector<T>& values) {
    return static_cast<const T*>(UploadBytes(std::as_bytes(std::span(values))));
  }

  template <typename Args>
  void Launch(kernels::Kernel<Args> kernels::Table::* kernel, const Args& args) {
    if (table_ == nullptr || !((*table_).*kernel)) ThrowNoKernel();
    ((*table_).*kernel)(args, *this);
  }

  void* Workspace(size_t bytes) override;
  void* stream() const override { return stream_; }
  void ParallelFor(int64_t count, int64_t grain, const Range& body) override;

 private:
  const void* UploadBytes(std::span<const std::byte> bytes);
  [[noreturn]] void ThrowNoKernel() const;

  Op op_;
  c10::Device device_;
  std::shared_ptr<const kernels::Table> table_;
  void* stream_ = nullptr;
  Tensors borrowed_;
};

using CallBody = c10::function_ref<Tensors(Call&)>;

// Runs `body` on `device`, or on the CPU where `placement` says so. Its results stay
// where it left them. Arguments are checked before this, so that their errors move nothing.
Tensors RunAnywhere(Op op, Placement* placement, c10::Device device, CallBody body);

// The same, with the results on `device`.
Tensors Run(Op op, Placement* placement, c10::Device device, CallBody body);

// Waits for the device.
std::vector<int32_t> ReadCounts(const at::Tensor& counts);

// Kernels index with 32 bits within an image, and round sizes up to whole tiles.
inline int KernelSize(int64_t size) {
  constexpr int64_t kLargest = int64_t{1} << 30;
  TORCH_CHECK(size <= kLargest, "a size of ", size, " is beyond the kernels' limit of ", kLargest);
  return static_cast<int>(size);
}

// A limit that is not positive means none.
inline int LimitOf(int64_t limit, int64_t available) {
  return KernelSize(limit > 0 ? std::min(limit, available) : available);
}

}  // namespace boxserve::ops
