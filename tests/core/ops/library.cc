// What library.py calls.
#include <algorithm>
#include <string_view>

#include "core/network/exported_operators.h"
#include "core/ops/device_kernels.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cuda/kernels.h"
#include "tests/support/simt/emulator.h"

namespace ops = boxserve::ops;
namespace kernels = boxserve::kernels;

extern "C" void RegisterOperators() { boxserve::RegisterOperators(); }

extern "C" const char* CurrentInstructionSet() {
  return kernels::cpu::CurrentInstructionSet().data();  // NOLINT: it views a whole literal.
}

// Has CPU tensors go to the named kernels. False if this processor cannot run them.
extern "C" bool UseKernels(const char* text) {
  const std::string_view name = text;
  if (name.starts_with("emulated")) {
    simt::SetOrder(name == "emulated_shuffled" ? 3 : 0);
    ops::RegisterDeviceKernels(c10::kCPU, kernels::cuda::Kernels(), nullptr);
    return true;
  }
  if (std::ranges::count(kernels::cpu::InstructionSets(), name) == 0) return false;
  kernels::cpu::UseInstructionSet(name);
  ops::RegisterDeviceKernels(c10::kCPU, kernels::cpu::Kernels(), nullptr);
  return true;
}
