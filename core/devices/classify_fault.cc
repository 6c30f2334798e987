#include "core/devices/classify_fault.h"

#include <algorithm>
#include <array>
#include <string_view>

#include "kernels/kernels.h"

namespace boxserve {
namespace {

constexpr size_t kLongestReason = 400;

// An error matches if its first line starts with `start` and holds `phrase`.
struct Rule {
  std::string_view start;
  std::string_view phrase;
  FaultKind kind;
};

using enum FaultKind;

// Starts the errors that LibTorch passes on from the CUDA runtime and driver.
constexpr std::string_view kCuda = "CUDA ";

// The first match decides. The texts are those of LibTorch 2.10 and CUDA 12.9.
constexpr auto kRules = std::to_array<Rule>({
    // The caching allocator, the driver, and libraries that allocate for themselves.
    {kCuda, "out of memory", kOutOfMemory},
    // Before it reports that, the allocator asks NVML who holds the memory, and asserts that it is
    // told. A MIG instance, or a container, may refuse.
    {"NVML_SUCCESS == ", "CUDACachingAllocator", kOutOfMemory},
    {"", "CUBLAS_STATUS_ALLOC_FAILED", kOutOfMemory},
    {"", "CUBLAS_STATUS_NOT_INITIALIZED", kOutOfMemory},
    {"", "CUDNN_STATUS_ALLOC_FAILED", kOutOfMemory},
    {"", "CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED", kOutOfMemory},

    {"", "DefaultCPUAllocator: ", kHostOutOfMemory},
    {"std::bad_alloc", "", kHostOutOfMemory},

    // The errors after which, by CUDA's manual, the process must be started again.
    {kCuda, "an illegal memory access was encountered", kSticky},
    {kCuda, "an illegal instruction was encountered", kSticky},
    {kCuda, "device-side assert triggered", kSticky},
    {kCuda, "unspecified launch failure", kSticky},
    {kCuda, "the launch timed out and was terminated", kSticky},
    {kCuda, "misaligned address", kSticky},
    {kCuda, "hardware stack error", kSticky},
    {kCuda, "invalid program counter", kSticky},
    {kCuda, "operation not supported on global/shared address space", kSticky},
    {kCuda, "uncorrectable ECC error encountered", kSticky},
    {kCuda, "uncorrectable NVLink error detected", kSticky},
    {kCuda, "Invalid access of peer GPU memory over nvlink or a hardware error", kSticky},
    {kCuda, "tensor memory not completely freed", kSticky},
    {kCuda, "the MPS client has been terminated by the server", kSticky},
    {kCuda, "an async error has occured in external entity", kSticky},
    // A GPU that has fallen off the bus, or a driver that was reset or unloaded.
    {kCuda, "unknown error", kSticky},
    {kCuda, "context is destroyed", kSticky},
    {kCuda, "driver shutting down", kSticky},

    {"cutlassF: no kernel found to launch", "", kNoAttentionKernel},
    {"No available kernel. Aborting execution", "", kNoAttentionKernel},
    {"No viable backend for scaled_dot_product_attention", "", kNoAttentionKernel},
    {"FlashAttention only supports", "", kNoAttentionKernel},
    {"cuDNN Frontend error", "", kNoAttentionKernel},  // Only attention uses that front end.

    {"\"", "not implemented for 'Half'", kNoPrecision},
    {"\"", "not implemented for 'BFloat16'", kNoPrecision},
    {"", "CUBLAS_STATUS_ARCH_MISMATCH", kNoPrecision},
    {"CUDA error: CUBLAS_STATUS_NOT_SUPPORTED", "CUDA_R_16", kNoPrecision},

    {"Could not run '", "' with arguments from the 'CUDA' backend", kNoKernel},
    {kCuda, "no kernel image is available for execution on the device", kNoKernel},
    {kCuda, "invalid device function", kNoKernel},
    {kCuda, "named symbol not found", kNoKernel},
    {kCuda, "device kernel image is invalid", kNoKernel},
    {kCuda, "the provided PTX was compiled with an unsupported toolchain", kNoKernel},
    {kCuda, "a PTX JIT compilation failed", kNoKernel},
    {kCuda, "too many resources requested for launch", kNoKernel},
    // It comes of one input's shape, so a smaller batch may cure it.
    {kCuda, "invalid configuration argument", kLibrary},
    {kCuda, "operation not supported", kNoKernel},
    {"nvrtc: error", "", kNoKernel},
    {"PyTorch is not linked with support for cuda devices", "", kNoKernel},

    {"cuDNN error", "", kLibrary},
    {"cuDNN version", "", kLibrary},
    {"GET was unable to find an engine", "", kLibrary},
    {"FIND was unable to find an engine", "", kLibrary},
    {"Unable to find a valid cuDNN algorithm", "", kLibrary},
    // Whatever else CUDA or cuBLAS reports is still the device's doing, not the model's.
    {"CUDA error: ", "", kLibrary},
    {"CUDA driver error: ", "", kLibrary},
});

bool Holds(std::string_view text, std::string_view phrase) {
  return text.find(phrase) != std::string_view::npos;
}

std::string_view FirstLine(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \n"), text.size()));
  text = text.substr(0, text.find('\n'));
  return text.substr(0, text.find_last_not_of(" \r") + 1);
}

struct Unwrapped {
  std::string_view message;
  bool raised_by_model = false;
};

// The interpreter writes a heading, tracebacks that quote the model's source, and then
// "RuntimeError: " (or the class that the model raised) with the message, at the start of a line.
// Each frame marks its failing line, so the message comes after the last marker.
Unwrapped Unwrap(std::string_view text) {
  constexpr std::string_view kHeading = "The following operation failed in the TorchScript";
  constexpr std::string_view kMarker = "<--- HERE\n";
  if (!text.starts_with(kHeading)) return {text};
  const size_t last_frame = text.rfind(kMarker);
  if (last_frame != std::string_view::npos) text.remove_prefix(last_frame);
  for (size_t at = text.find('\n'); at != std::string_view::npos; at = text.find('\n', at + 1)) {
    const std::string_view rest = text.substr(at + 1);
    const std::string_view name = rest.substr(0, rest.find_first_of(": \n"));
    const bool raised_by_model = Holds(name, ".");  // As in "builtins.ValueError".
    if ((raised_by_model || name == "RuntimeError") && rest.substr(name.size()).starts_with(": ")) {
      return {rest.substr(name.size() + 1), raised_by_model};
    }
  }
  return {"the model failed without a message", true};
}

// Drops the advice that follows some messages: it is for PyTorch's developers, not our users.
std::string_view WithoutAdvice(std::string_view line) {
  for (const std::string_view advice :
       {" This could be because the operator doesn't exist", " Including non-PyTorch memory",
        " Of the allocated memory", " If reserved but unallocated", " when calling `",
        ", please report a bug"}) {
    line = line.substr(0, line.find(advice));
  }
  return line;
}

// One of our kernels did not start. `text` is the CUDA runtime's own.
Fault ClassifyLaunch(std::string_view text) {
  const auto* rule = std::ranges::find_if(
      kRules, [&](const Rule& rule) { return rule.start == kCuda && Holds(text, rule.phrase); });
  return {rule != kRules.end() ? rule->kind : kLibrary,
          "A kernel of ours could not be launched: " + std::string(text)};
}

}  // namespace

Fault ClassifyFault(const std::exception& error) {
  if (const auto* typed = dynamic_cast<const FaultError*>(&error)) return typed->fault();
  if (dynamic_cast<const kernels::LaunchError*>(&error) != nullptr) {
    return ClassifyLaunch(error.what());
  }
  const Unwrapped unwrapped = Unwrap(error.what());
  const std::string_view line = FirstLine(unwrapped.message);
  const auto* rule = std::ranges::find_if(kRules, [&](const Rule& rule) {
    return line.starts_with(rule.start) && Holds(line, rule.phrase);
  });
  if (unwrapped.raised_by_model || rule == kRules.end()) {
    return {kNotDevice, std::string(line.substr(0, kLongestReason))};
  }
  return {rule->kind, std::string(WithoutAdvice(line).substr(0, kLongestReason))};
}

}  // namespace boxserve
