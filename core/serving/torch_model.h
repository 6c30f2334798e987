#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "core/ladder/replica.h"
#include "core/serving/device_set.h"
#include "core/serving/tuning.h"

namespace boxserve {

// A model on the CPU, and on each GPU that it is to use. The CPU's replica is always there and owes
// nothing to any GPU, so there is a way to finish a request whatever happens to them.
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
             const Context& context, const std::stop_token& stop);

  const ModelSpec& spec() const override { return spec_; }
  std::vector<Capacity> Capacities() const override;
  std::vector<ReplicaInfo> Replicas() const override;
  std::vector<Fallback> Fallbacks() const override;
  int64_t memory_bytes() const override { return memory_bytes_; }
  Size NetworkSize(Size image, const DetectParams& params) const override {
    return family_->NetworkSize(image, params);
  }
  Input Prepare(Image image, const DetectParams& params) const override {
    return family_->Prepare(std::move(image), params);
  }
  BatchResult Run(int device, Inputs inputs, const RunOptions& options) override;

 private:
  Tuned Load(const std::filesystem::path& file, const ModelConfig& config,
             const std::stop_token& stop);
  void StepToFp32OnCpu(Precision from, std::string reason);
  // Puts `tuned.cpu` in int8, or takes the step to fp32. Returns the precision that it ends in.
  Precision TryInt8(const ModelConfig& config, Tuned& tuned, const std::stop_token& stop);
  void AddGpuReplicas(const std::vector<int>& gpus, Tuned tuned, Ladder::Options options,
                      const Context& context, const std::stop_token& stop);
  BatchResult RunOnCpu(Inputs inputs, const RunOptions& options);
  std::vector<Fallback> Obstacles() const;

  const std::string name_;
  const FallbackPolicy& policy_;
  std::shared_ptr<const Family> family_;
  ModelSpec spec_;
  int64_t memory_bytes_ = 0;
  std::vector<Fallback> standing_steps_;  // Taken at load, and in force on no replica.

  std::unique_ptr<Replica> cpu_;
  bool cpu_wanted_ = false;                     // For itself, and not only as the last resort.
  std::vector<std::unique_ptr<Replica>> gpus_;  // By device; null where it is not wanted.
  std::atomic<bool> suspicion_logged_ = false;
};

}  // namespace boxserve
