#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "core/serving/gpu_replica.h"

namespace boxserve {

// A TorchScript model on the CPU, and on each GPU that it is to use. The CPU's copy is always there
// and owes nothing to any card, so there is a way to finish a request whatever happens to them.
class TorchModel : public Model {
 public:
  // Everything referred to must outlive the model.
  struct Context {
    const DeviceOptions& options;
    const DeviceSet& devices;
    const FallbackPolicy& policy;
    int cores;
  };

  TorchModel(std::string name, const std::filesystem::path& file, const ModelConfig& config,
             const Context& context);

  const ModelSpec& spec() const override { return spec_; }
  std::vector<Capacity> Capacities() const override;
  std::vector<ReplicaInfo> Replicas() const override;
  std::vector<Fallback> Fallbacks() const override;
  Input Prepare(Image image) const override;
  std::variant<BatchDone, Replay> Run(int device, Inputs inputs,
                                      const RunOptions& options) override;
  int64_t memory_bytes() const override { return file_bytes_; }
  Size NetworkSize(Size image) const override { return image; }

 private:
  void Load(const std::filesystem::path& file, const ModelConfig& config);
  BatchDone RunOnCpu(Inputs inputs);
  std::vector<Fallback> Obstacles() const;

  const std::string name_;
  const FallbackPolicy& policy_;
  int64_t file_bytes_ = 0;
  ModelSpec spec_;
  Tuned tuned_;
  bool cpu_wanted_ = false;
  int cpu_max_batch_ = 1;
  std::vector<Fallback> standing_steps_;
  std::vector<std::unique_ptr<GpuReplica>> replicas_;  // By device; null where it is not wanted.
  std::atomic<bool> detour_logged_ = false;
};

}  // namespace boxserve
