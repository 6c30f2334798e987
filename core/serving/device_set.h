#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/base/fault.h"
#include "core/serving/gpu.h"

namespace boxserve {

// The devices that the server was asked to use, as it found them. Thread-safe.
class DeviceSet {
 public:
  // Where a model is to run, given the devices that it asks for.
  struct Selection {
    std::vector<int> gpus;  // Indices into gpus().
    bool cpu = false;       // The CPU is wanted for itself, and not only as the last resort.
    std::vector<Fallback> skipped;
  };

  // Finds and tests the devices. Throws Error for a name that is no device, or a step that
  // `policy` refuses. `options` and `policy` must outlive it.
  DeviceSet(const DeviceOptions& options, const FallbackPolicy& policy, int cores);
  ~DeviceSet();

  const std::vector<std::unique_ptr<Gpu>>& gpus() const { return gpus_; }
  std::vector<DeviceInfo> Describe() const;

  // With no list of its own, a model gets the server's. Takes the steps that its own list needs.
  Selection Select(const std::string& model,
                   const std::optional<std::vector<std::string>>& asked) const;

  // As Gpu::Run, but throws only Error or FaultError. After a sticky fault it retires every GPU
  // that it poisoned.
  void Run(Gpu& gpu, Gpu::Queue queue, const std::stop_token& stop, Gpu::Work work) const;

 private:
  Fault Diagnose(Gpu& gpu, const std::exception& error) const;
  void FindGpus();
  void Skip(DeviceInfo device);
  Selection Match(const std::vector<std::string>& asked) const;

  const DeviceOptions& options_;
  const FallbackPolicy& policy_;
  DeviceInfo cpu_;
  std::vector<std::unique_ptr<Gpu>> gpus_;
  std::vector<DeviceInfo> skipped_;
};

}  // namespace boxserve
