#pragma once

#include <exception>
#include <string>
#include <utility>

namespace boxserve {

enum class FaultKind {
  kNotDevice,          // The model's or the request's own error. It must retire nothing.
  kHostOutOfMemory,    // No GPU's doing either.
  kNoKernel,           // No backend, no kernel image, or a launch that the GPU refuses.
  kNoAttentionKernel,  // Fused attention has no kernel for this GPU and precision.
  kNoPrecision,        // The GPU or a library lacks this operation in this precision.
  kWrongResult,        // It ran, and failed the check by value.
  kLibrary,            // cuDNN or cuBLAS failed, and the context survives.
  kOutOfMemory,
  kSticky,  // The GPU is of no use until the process ends.
};

// Why running a network failed, in the terms that the fallback ladder decides by.
struct Fault {
  FaultKind kind = FaultKind::kNotDevice;
  std::string reason;  // One line, without tracebacks, model source or boilerplate.
};

// A fault on its way up the stack. Unlike an Error, it is not yet anything that a caller sees.
class FaultError : public std::exception {
 public:
  explicit FaultError(Fault fault) : fault_(std::move(fault)) {}

  const char* what() const noexcept override { return fault_.reason.c_str(); }
  const Fault& fault() const { return fault_; }

 private:
  Fault fault_;
};

}  // namespace boxserve
