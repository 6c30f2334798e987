#include <gtest/gtest.h>

#include <stdexcept>
#include <string>

#include "core/devices/capability.h"
#include "core/devices/classify_fault.h"
#include "core/devices/driver.h"
#include "kernels/kernels.h"
#include "tests/support/temp_folder.h"

namespace boxserve {
namespace {

using enum FaultKind;

Fault Classify(const std::string& text) { return ClassifyFault(std::runtime_error(text)); }

// As the interpreter rethrows an error, here from a model whose source is full of false clues.
std::string Rethrown(const std::string& ending) {
  return R"(The following operation failed in the TorchScript interpreter.
Traceback of TorchScript, serialized code (most recent call last):
  File "code/__torch__.py", line 30, in forward
    _0 = "cutlassF: no kernel found to launch!"
    return torch.view(x, [7, 7])
           ~~~~~~~~~~ <--- HERE

Traceback of TorchScript, original code (most recent call last):
  File "model.py", line 9, in forward
    """Avoids
RuntimeError: CUDA error: an illegal memory access was encountered
    """
    y = x.view(7, 7)
        ~~~~~~ <--- HERE
    # RuntimeError: CUDA out of memory. Tried to allocate 2.00 GiB
    return y
)" + ending +
         "\n";
}

TEST(ClassifyFault, KnowsLibTorchsTextsBareAndRethrown) {
  const std::pair<std::string, FaultKind> cases[] = {
      {"CUDA out of memory. Tried to allocate 20.00 MiB. GPU 0 has a total", kOutOfMemory},
      {"CUDA error: out of memory\nSearch for `cudaErrorMemoryAllocation'", kOutOfMemory},
      {"CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`", kOutOfMemory},
      {"cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED", kOutOfMemory},
      {"CUDA error: an illegal memory access was encountered\nCUDA kernel errors might", kSticky},
      {"NVML_SUCCESS == r INTERNAL ASSERT FAILED at \"../c10/cuda/CUDACachingAllocator.cpp\":830",
       kOutOfMemory},
      {"NVML_SUCCESS == DriverAPI::get()->nvmlInit_v2_() INTERNAL ASSERT FAILED at "
       "\"/pytorch/c10/cuda/CUDACachingAllocator.cpp\":963, please report a bug to PyTorch.",
       kOutOfMemory},
      {"CUDA error: device-side assert triggered", kSticky},
      {"CUDA error: unspecified launch failure", kSticky},
      {"CUDA error: unknown error", kSticky},
      {"CUDA driver error: an illegal memory access was encountered", kSticky},
      {"cutlassF: no kernel found to launch!", kNoAttentionKernel},
      {"No available kernel. Aborting execution.", kNoAttentionKernel},
      {"FlashAttention only supports Ampere GPUs or newer.", kNoAttentionKernel},
      {"\"upsample_nearest2d_out_frame\" not implemented for 'BFloat16'", kNoPrecision},
      {"CUDA error: CUBLAS_STATUS_NOT_SUPPORTED when calling `cublasGemmEx(a, CUDA_R_16BF)`",
       kNoPrecision},
      {"Could not run 'torchvision::nms' with arguments from the 'CUDA' backend.", kNoKernel},
      {"CUDA error: no kernel image is available for execution on the device", kNoKernel},
      {"CUDA error: too many resources requested for launch", kNoKernel},
      {"cuDNN error: CUDNN_STATUS_EXECUTION_FAILED", kLibrary},
      {"GET was unable to find an engine to execute this computation", kLibrary},
      {"CUDA error: CUBLAS_STATUS_NOT_SUPPORTED when calling `cublasSgemm(handle)`", kLibrary},
      {"CUDA error: CUDA-capable device(s) is/are busy or unavailable", kLibrary},
      {"shape '[7, 7]' is invalid for input of size 3", kNotDevice},
      {"Could not run 'my::op' with arguments from the 'CPU' backend. Only for: CUDA", kNotDevice},
      {"\"add\" not implemented for 'UInt16'", kNotDevice},
      {"DefaultCPUAllocator: can't allocate memory: you tried to allocate 9 bytes",
       kHostOutOfMemory},
      {"no label 'CUDA error: misaligned address'", kNotDevice},
      {"index out of range\nCUDA error: misaligned address", kNotDevice},
      {"", kNotDevice},
  };
  for (const auto& [text, kind] : cases) {
    EXPECT_EQ(Classify(text).kind, kind) << text;
    EXPECT_EQ(Classify(Rethrown("RuntimeError: " + text)).kind, kind) << text;
  }
}

TEST(ClassifyFault, WhatAModelRaisesIsNeverTheDevices) {
  const Fault fault = Classify(Rethrown("builtins.RuntimeError: CUDA error: misaligned address"));
  EXPECT_EQ(fault.kind, kNotDevice);
  EXPECT_EQ(fault.reason, "CUDA error: misaligned address");
  EXPECT_EQ(Classify(Rethrown("builtins.ValueError: a\nRuntimeError: cuDNN error")).reason, "a");
}

TEST(ClassifyFault, FindsAFaultRethrownTwice) {
  const std::string inner = Rethrown("RuntimeError: CUDA error: misaligned address");
  EXPECT_EQ(Classify(Rethrown("RuntimeError: " + inner)).kind, kSticky);
}

TEST(ClassifyFault, TheReasonIsTheErrorsOwnLine) {
  EXPECT_EQ(Classify(Rethrown("RuntimeError: bad shape")).reason, "bad shape");
  EXPECT_EQ(Classify("CUDA error: misaligned address\nException raised from x\nframe #0").reason,
            "CUDA error: misaligned address");
  EXPECT_EQ(Classify("CUDA out of memory. 3 MiB is free. Of the allocated memory 1 GiB").reason,
            "CUDA out of memory. 3 MiB is free.");
  EXPECT_LE(Classify(std::string(100'000, 'x')).reason.size(), 400);
}

TEST(ClassifyFault, OurOwnErrorsGoByTypeAndNotByText) {
  EXPECT_EQ(ClassifyFault(FaultError({kNoKernel, "CUDA out of memory"})).kind, kNoKernel);
  EXPECT_EQ(ClassifyFault(kernels::LaunchError("invalid device function")).kind, kNoKernel);
  EXPECT_EQ(ClassifyFault(kernels::LaunchError("misaligned address")).kind, kSticky);
  EXPECT_EQ(ClassifyFault(kernels::LaunchError("something new")).kind, kLibrary);
}

TEST(Driver, IsFoundUnderWslWhichHasNoNvidiaDeviceFiles) {
  const test::TempFolder root;
  root.Write("dev/dxg", "");
  EXPECT_TRUE(UsesWindowsDriver(root.path()));
  EXPECT_FALSE(HasNvidiaDriver(root.path()));
  root.Write("usr/lib/wsl/lib/libcuda.so.1", "");
  EXPECT_TRUE(HasNvidiaDriver(root.path()));
}

DeviceInfo Describe(Capability capability,
                    std::string_view build =
                        "-gencode;arch=compute_60,code=sm_60;-gencode;arch=compute_86,code=sm_86;"
                        "-gencode;arch=compute_120,code=sm_120") {
  return DescribeGpu(1, "GPU", capability, 1, build);
}

TEST(DescribeGpu, MachineCodeCoversLaterGpusOfItsMajorVersion) {
  for (const Capability covered : {Capability{6, 0}, {6, 1}, {8, 9}, {12, 1}}) {
    EXPECT_EQ(Describe(covered).state, DeviceState::kReady);
  }
  for (const Capability bare : {Capability{3, 5}, {7, 5}, {8, 0}, {13, 0}}) {
    EXPECT_EQ(Describe(bare).state, DeviceState::kSkipped);
  }
  EXPECT_EQ(Describe({3, 5}).reason,
            "this build has no kernels for compute capability 3.5 (its oldest are for 6.0, its "
            "newest for 12.0)");
}

TEST(DescribeGpu, PtxCoversEveryLaterGpu) {
  constexpr std::string_view kBuild = "arch=compute_90,code=sm_90;arch=compute_90,code=compute_90";
  EXPECT_EQ(Describe({13, 0}, kBuild).state, DeviceState::kReady);
  EXPECT_EQ(Describe({8, 9}, kBuild).state, DeviceState::kSkipped);
}

TEST(DescribeGpu, Bf16NeedsAmpere) {
  EXPECT_EQ(Describe({6, 1}).precisions, (std::vector{Precision::kFp16, Precision::kFp32}));
  EXPECT_EQ(Describe({8, 6}).precisions.front(), Precision::kBf16);
}

}  // namespace
}  // namespace boxserve
