#include <ATen/Context.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/from_blob.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>
#include <cuda_runtime_api.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>
#include <mutex>
#include <optional>

#include "core/devices/accelerator.h"
#include "core/devices/capability.h"
#include "core/devices/classify_fault.h"
#include "core/devices/driver.h"
#include "core/ops/device_kernels.h"
#include "kernels/cuda/kernels.h"

// After a sticky error every CUDA call fails. LibTorch's pinned allocator and record_stream both
// record an event, and throw if that fails, from inside a tensor's destructor, which ends the
// process. So uploads use neither, and nothing here checks a result while it cleans up.
namespace boxserve {
namespace {

using c10::cuda::CUDAStream;

using Event = std::shared_ptr<CUevent_st>;

Event MakeEvent(unsigned flags = cudaEventDisableTiming) {
  cudaEvent_t event = nullptr;
  C10_CUDA_CHECK(cudaEventCreateWithFlags(&event, flags));
  return {event, [](cudaEvent_t made) { C10_CUDA_IGNORE_ERROR(cudaEventDestroy(made)); }};
}

// Has later work on `follower` wait for all that `leader` holds now.
cudaError_t Follow(cudaStream_t follower, cudaStream_t leader, const Event& event) {
  const cudaError_t status = cudaEventRecord(event.get(), leader);
  return status != cudaSuccess ? status : cudaStreamWaitEvent(follower, event.get());
}

// One thread's copy stream on one GPU, and a ring of pinned chunks that bounds what it pins.
class Uploader {
 public:
  // The high-priority pool is a separate one, so this is never the compute stream.
  explicit Uploader(c10::DeviceIndex gpu)
      : copy_(c10::cuda::getStreamFromPool(/*isHighPriority=*/true, gpu)) {}

  CUDAStream copy() const { return copy_; }

  // Returns once `host` has been read; the copy stream may still be sending it.
  void Send(const char* host, size_t bytes, char* device) {
    for (size_t at = 0; at < bytes; at += kChunkBytes) {
      const size_t length = std::min(kChunkBytes, bytes - at);
      const Chunk& chunk = NextFreeChunk();
      std::memcpy(chunk.pinned.get(), host + at, length);
      C10_CUDA_CHECK(
          cudaMemcpyAsync(device + at, chunk.pinned.get(), length, cudaMemcpyHostToDevice, copy_));
      C10_CUDA_CHECK(cudaEventRecord(chunk.sent.get(), copy_));
    }
  }

 private:
  static constexpr size_t kChunkBytes = size_t{2} << 20;

  struct Chunk {
    Event sent;
    std::shared_ptr<void> pinned;
  };

  const Chunk& NextFreeChunk() {
    Chunk& chunk = chunks_[next_chunk_++ % chunks_.size()];
    if (!chunk.pinned) {
      chunk.sent = MakeEvent();
      void* pinned = nullptr;
      C10_CUDA_CHECK(cudaMallocHost(&pinned, kChunkBytes));
      chunk.pinned = {pinned, [sent = chunk.sent](void* memory) {
                        C10_CUDA_IGNORE_ERROR(cudaEventSynchronize(sent.get()));
                        C10_CUDA_IGNORE_ERROR(cudaFreeHost(memory));
                      }};
    }
    C10_CUDA_CHECK(cudaEventSynchronize(chunk.sent.get()));
    return chunk;
  }

  CUDAStream copy_;
  std::array<Chunk, 4> chunks_;
  size_t next_chunk_ = 0;
};

class EventStopwatch final : public Stopwatch {
 public:
  explicit EventStopwatch(cudaStream_t stream) : stream_(stream) {
    C10_CUDA_CHECK(cudaEventRecord(started_.get(), stream_));
  }

  void Stop() override { C10_CUDA_CHECK(cudaEventRecord(stopped_.get(), stream_)); }

  std::chrono::nanoseconds Elapsed() override {
    float milliseconds = 0;
    C10_CUDA_CHECK(cudaEventSynchronize(stopped_.get()));
    C10_CUDA_CHECK(cudaEventElapsedTime(&milliseconds, started_.get(), stopped_.get()));
    return std::chrono::nanoseconds(static_cast<int64_t>(milliseconds * 1e6));
  }

 private:
  cudaStream_t stream_;
  const Event started_ = MakeEvent(cudaEventDefault);
  const Event stopped_ = MakeEvent(cudaEventDefault);
};

class CudaAccelerator final : public Accelerator {
 public:
  // Makes no context on the GPU, which would cost its owner some hundred megabytes.
  CudaAccelerator(int index, std::string_view build)
      : index_(static_cast<c10::DeviceIndex>(index)) {
    cudaDeviceProp gpu{};
    int mode = cudaComputeModeDefault;
    cudaError_t status = cudaGetDeviceProperties(&gpu, index);
    if (status == cudaSuccess) {
      status = cudaDeviceGetAttribute(&mode, cudaDevAttrComputeMode, index);
    }
    capability_ = {gpu.major, gpu.minor};
    info_ =
        DescribeGpu(index, gpu.name, capability_, static_cast<int64_t>(gpu.totalGlobalMem), build);
    if (status != cudaSuccess) {
      C10_CUDA_CLEAR_ERROR();
      Skip(fmt::format("the driver cannot describe it: {}", cudaGetErrorString(status)));
    } else if (mode == cudaComputeModeProhibited) {
      Skip("its compute mode is Prohibited (nvidia-smi --compute-mode=DEFAULT changes that)");
    }
  }

  DeviceInfo Describe() const override { return info_; }
  Capability capability() const override { return capability_; }
  c10::Device torch_device() const override { return {c10::kCUDA, index_}; }

  void BindThread() override {
    c10::cuda::set_device(index_);
    // One stream for all threads: the allocator keeps a cache for each stream.
    const std::scoped_lock lock(compute_mutex_);
    if (!compute_) compute_ = c10::cuda::getStreamFromPool(/*isHighPriority=*/false, index_);
    c10::cuda::setCurrentCUDAStream(*compute_);
  }

  at::Tensor Upload(const at::Tensor& host) override {
    thread_local Uploader uploader(index_);  // A thread is only ever bound to one GPU.
    const CUDAStream compute = c10::cuda::getCurrentCUDAStream(index_);
    const CUDAStream copy = uploader.copy();
    const at::Tensor dense = host.is_non_overlapping_and_dense() ? host : host.contiguous();

    // The allocator reuses a block only for its own stream. One from the compute stream might
    // still be read by a running kernel, and the copy would have to wait for that.
    const c10::cuda::CUDAStreamGuard on_copy_stream(copy);
    at::Tensor block = at::empty_like(dense, dense.options().device(torch_device()));
    if (block.numel() == 0) return block;
    uploader.Send(static_cast<const char*>(dense.const_data_ptr()), dense.nbytes(),
                  static_cast<char*>(block.data_ptr()));
    const Event event = MakeEvent();
    C10_CUDA_CHECK(Follow(compute, copy, event));

    // Before the block goes back, later copies are made to wait for the kernels that read it.
    const auto release = [block, compute, copy, event](void* /*data*/) noexcept {
      C10_CUDA_IGNORE_ERROR(Follow(copy, compute, event));
    };
    return at::from_blob(block.data_ptr(), block.sizes(), block.strides(), release, block.options(),
                         torch_device());
  }

  void Synchronize() override { c10::cuda::getCurrentCUDAStream(index_).synchronize(); }

  std::unique_ptr<Stopwatch> StartStopwatch() override {
    return std::make_unique<EventStopwatch>(c10::cuda::getCurrentCUDAStream(index_));
  }

  std::optional<int64_t> BytesBeforeSpilling() override {
    if (!spills_) return std::nullopt;
    // cuDNN and the driver allocate for themselves too.
    constexpr int64_t kMargin = int64_t{256} << 20;
    at::globalContext().lazyInitDevice(c10::kCUDA);
    size_t free = 0;
    size_t total = 0;
    C10_CUDA_CHECK(cudaMemGetInfo(&free, &total));
    const auto stats = c10::cuda::CUDACachingAllocator::getDeviceStats(index_);
    return stats.reserved_bytes.front().current + static_cast<int64_t>(free) - kMargin;
  }

  void LimitMemory(int64_t bytes) override {
    at::globalContext().lazyInitDevice(c10::kCUDA);
    const double share = static_cast<double>(bytes) / static_cast<double>(info_.memory_bytes);
    c10::cuda::CUDACachingAllocator::setMemoryFraction(bytes > 0 ? std::min(share, 1.0) : 1,
                                                       index_);
  }

  // LibTorch can only do this for all GPUs at once.
  void ReleaseCaches() override { c10::cuda::CUDACachingAllocator::emptyCache(); }

  bool Responds() override {
    try {
      const c10::cuda::CUDAGuard on_gpu(index_);
      c10::cuda::device_synchronize();
      return true;
    } catch (const std::exception& error) {
      // A GPU that is too full to make a context on, or is another's alone for now, is not lost.
      const Fault fault = ClassifyFault(error);
      return fault.kind == FaultKind::kOutOfMemory ||
             fault.reason.find("busy or unavailable") != std::string::npos;
    }
  }

 private:
  void Skip(std::string reason) {
    info_.state = DeviceState::kSkipped;
    info_.reason = std::move(reason);
  }

  c10::DeviceIndex index_;
  Capability capability_;
  DeviceInfo info_;
  const bool spills_ = UsesWindowsDriver();
  std::mutex compute_mutex_;
  std::optional<CUDAStream> compute_;
};

AcceleratorScan ExplainNoGpus(cudaError_t status) {
  int driver = 0;
  C10_CUDA_IGNORE_ERROR(cudaDriverGetVersion(&driver));
  if (driver == 0) {
    if (!HasNvidiaDriver()) return {.why_none = "no NVIDIA driver is installed"};
    const char* cure = UsesWindowsDriver() ? "under WSL2, add /usr/lib/wsl/lib to LD_LIBRARY_PATH"
                                           : "a container needs --gpus all";
    return {.why_none = fmt::format("the driver's library, libcuda.so.1, was not found ({})", cure),
            .gpu_unusable = true};
  }
  if (status == cudaSuccess || status == cudaErrorNoDevice) {
    const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
    return {.why_none = visible ? fmt::format("CUDA_VISIBLE_DEVICES='{}' leaves no GPU", visible)
                                : "the NVIDIA driver finds no GPU"};
  }
  if (status == cudaErrorInsufficientDriver) {
    return {
        .why_none = fmt::format("the NVIDIA driver supports CUDA {}.{}, and this build needs {}",
                                driver / 1000, driver % 1000 / 10, CUDART_VERSION / 1000),
        .gpu_unusable = true};
  }
  return {.why_none = fmt::format("CUDA cannot start: {}", cudaGetErrorString(status)),
          .gpu_unusable = true};
}

}  // namespace

AcceleratorScan FindAccelerators() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  C10_CUDA_CLEAR_ERROR();
  if (status != cudaSuccess || count == 0) return ExplainNoGpus(status);
  try {
    // This throws if libtorch_cuda was left out of the link.
    const std::string build = at::detail::getCUDAHooks().showConfig();
    ops::RegisterDeviceKernels(c10::kCUDA, kernels::cuda::Kernels(), [](c10::Device gpu) -> void* {
      return c10::cuda::getCurrentCUDAStream(gpu.index()).stream();
    });
    AcceleratorScan scan;
    for (int i = 0; i < count; ++i) {
      scan.found.push_back(std::make_unique<CudaAccelerator>(i, build));
    }
    return scan;
  } catch (const std::exception& error) {
    return {.why_none = "LibTorch cannot use CUDA: " + ClassifyFault(error).reason,
            .gpu_unusable = true};
  }
}

}  // namespace boxserve
