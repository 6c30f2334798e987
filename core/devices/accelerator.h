#pragma once

#include <c10/core/Device.h>

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/api/device_info.h"
#include "core/devices/capability.h"

namespace at {
class Tensor;
}

namespace boxserve {

// Times the work on a GPU's stream. The host's clock would time only its launch.
class Stopwatch {
 public:
  virtual ~Stopwatch() = default;

  virtual void Stop() = 0;                         // Does not wait.
  virtual std::chrono::nanoseconds Elapsed() = 0;  // Waits for the work before Stop.
};

// What boxserve needs from one GPU beyond LibTorch's device-neutral calls. Once a sticky fault has
// poisoned the GPU, any method may throw, but no destructor does.
class Accelerator {
 public:
  virtual ~Accelerator() = default;

  // Name ("cuda:N"), hardware facts, and kSkipped with a reason if it cannot be used.
  virtual DeviceInfo Describe() const = 0;
  virtual Capability capability() const = 0;
  virtual c10::Device torch_device() const = 0;

  // False once the GPU's context is poisoned. Never throws.
  virtual bool Responds() = 0;

  // Makes this GPU, and a compute stream of its own, current on the calling thread. The methods
  // below need that: on any other thread they would make a context on GPU 0.
  virtual void BindThread() = 0;

  // Copies a CPU tensor to the GPU through pinned memory on a second stream, so that it overlaps
  // running kernels. Later work on the calling thread's stream waits for it; the caller does not.
  virtual at::Tensor Upload(const at::Tensor& host) = 0;

  // Waits for the calling thread's stream, and throws what went wrong on it.
  virtual void Synchronize() = 0;
  virtual std::unique_ptr<Stopwatch> StartStopwatch() = 0;

  // Windows' driver, which WSL2 uses, gives host memory once a GPU's own is full: with no error,
  // and many times slower. There this is how much the process can hold before that happens.
  virtual std::optional<int64_t> BytesBeforeSpilling() = 0;

  virtual void LimitMemory(int64_t bytes) = 0;
  virtual void ReleaseCaches() = 0;
};

struct AcceleratorScan {
  std::vector<std::unique_ptr<Accelerator>> found;
  std::string why_none;       // If none was found: no driver, a CPU-only build, and so on.
  bool gpu_unusable = false;  // None was found, although the machine appears to have a GPU.
};

// Defined by the one backend that a program links: CUDA, none, or the tests' simulated devices.
// It also hands that backend's kernels to the operators. Never throws.
AcceleratorScan FindAccelerators();

}  // namespace boxserve
