// FindAccelerators for the simulated GPUs, which run our CUDA kernels on the emulator.
#include "core/devices/accelerator.h"

#include <ATen/core/Tensor.h>

#include <numeric>
#include <thread>

#include "core/ops/device_kernels.h"
#include "core/ops/placement.h"
#include "kernels/cuda/kernels.h"
#include "tests/support/simulated/backend.h"

namespace boxserve {
namespace {

using ops::Op;
using simulated::Gpu;

// The architectures of the CUDA flavour's LibTorch.
constexpr std::string_view kBuild =
    "code=sm_50 code=sm_60 code=sm_70 code=sm_75 code=sm_80 code=sm_86 code=sm_90 code=sm_100 "
    "code=sm_120 code=compute_120";

class StreamStopwatch final : public Stopwatch {
 public:
  explicit StreamStopwatch(const Gpu& gpu) : gpu_(gpu), started_(gpu.IdleAt()) {}

  void Stop() override { stopped_ = gpu_.IdleAt(); }

  std::chrono::nanoseconds Elapsed() override {
    std::this_thread::sleep_until(stopped_);
    return stopped_ - started_;
  }

 private:
  const Gpu& gpu_;
  Gpu::TimePoint started_, stopped_;
};

class SimulatedAccelerator final : public Accelerator {
 public:
  explicit SimulatedAccelerator(Gpu& gpu) : gpu_(gpu) {}

  DeviceInfo Describe() const override {
    return DescribeGpu(gpu_.index(), "Simulated GPU", gpu_.settings().capability,
                       gpu_.settings().memory_bytes, kBuild);
  }

  Capability capability() const override { return gpu_.settings().capability; }

  c10::Device torch_device() const override {
    return {c10::DeviceType::PrivateUse1, static_cast<c10::DeviceIndex>(gpu_.index())};
  }

  void BindThread() override {
    gpu_.CheckNotLost();
    gpu_.panel().has_context = 1;
    simulated::SetCurrentGpu(gpu_.index());
  }

  at::Tensor Upload(const at::Tensor& host) override {
    gpu_.panel().uploaded_bytes += static_cast<int64_t>(host.nbytes());
    return host.to(torch_device(), host.scalar_type(), /*non_blocking=*/true);
  }

  void Synchronize() override {
    std::this_thread::sleep_until(gpu_.IdleAt());
    gpu_.CheckNotLost();
  }

  std::unique_ptr<Stopwatch> StartStopwatch() override {
    return std::make_unique<StreamStopwatch>(gpu_);
  }

  std::optional<int64_t> BytesBeforeSpilling() override {
    if (!gpu_.settings().wsl) return std::nullopt;
    return gpu_.settings().memory_bytes - gpu_.panel().taken_bytes;
  }

  void LimitMemory(int64_t bytes) override {
    gpu_.CheckNotLost();
    gpu_.LimitMemory(bytes);
  }

  // Of all GPUs, as in LibTorch, so that a lost one fails it for the others. Like any call
  // into CUDA, it makes a context on the calling thread's current one.
  void ReleaseCaches() override {
    simulated::CurrentGpu().panel().has_context = 1;
    for (Gpu& gpu : Gpu::All()) gpu.ReleaseCache();
  }

  bool Responds() override { return !gpu_.lost(); }

 private:
  Gpu& gpu_;
};

// A GPU's "stream" is the GPU itself.
void* StreamOf(c10::Device device) { return &Gpu::All().at(device.index()); }

// What a GPU with a wrong kernel makes of the right result.
void Spoil(const kernels::NmsArgs& args) { std::iota(args.kept, args.kept + args.counts[0], 0); }

void Spoil(const kernels::YoloArgs& args) {
  const int columns = 6 + args.extras;
  for (int row = 1; row < args.counts[0]; ++row) {
    std::copy_n(args.rows, 4, args.rows + row * columns);
  }
}

template <typename Args>
void Spoil(const Args& /*args*/) {
  TORCH_CHECK(false, "only nms and yolo_detect can be made wrong");
}

template <typename Args>
void PutOnGpus(Op op, kernels::Kernel<Args>& kernel) {
  kernel = [op, emulated = kernel](const Args& args, kernels::Context& context) {
    Gpu& gpu = *static_cast<Gpu*>(context.stream());
    gpu.BeginOperation();
    if (gpu.settings().missing.contains(Name(op))) simulated::ThrowNoKernelImage();
    emulated(args, context);
    if (gpu.settings().wrong.contains(Name(op))) Spoil(args);
  };
}

}  // namespace

AcceleratorScan FindAccelerators() {
  simulated::RegisterBackend();
  kernels::Table table = kernels::cuda::Kernels();
  PutOnGpus(Op::kLetterbox, table.letterbox);
  PutOnGpus(Op::kYoloDetect, table.yolo_detect);
  PutOnGpus(Op::kNms, table.nms);
  PutOnGpus(Op::kRoiAlign, table.roi_align);
  PutOnGpus(Op::kGenerateProposals, table.generate_proposals);
  PutOnGpus(Op::kCollectRpnProposals, table.collect_rpn_proposals);
  PutOnGpus(Op::kDistributeFpnProposals, table.distribute_fpn_proposals);
  PutOnGpus(Op::kBboxTransform, table.bbox_transform);
  PutOnGpus(Op::kBoxWithNmsLimit, table.box_with_nms_limit);
  PutOnGpus(Op::kBatchPermutation, table.batch_permutation);
  ops::RegisterDeviceKernels(c10::DeviceType::PrivateUse1, table, StreamOf);

  AcceleratorScan scan;
  for (Gpu& gpu : Gpu::All()) scan.found.push_back(std::make_unique<SimulatedAccelerator>(gpu));
  if (scan.found.empty()) scan.why_none = "no simulated GPU was asked for";
  return scan;
}

}  // namespace boxserve
