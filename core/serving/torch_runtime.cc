#include "core/serving/torch_runtime.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>

#include "core/devices/classify_fault.h"
#include "core/devices/cpu_budget.h"
#include "core/fusion/arena.h"
#include "core/network/exported_operators.h"
#include "core/network/memory_cap.h"
#include "core/serving/cpu_threads.h"
#include "core/serving/torch_model.h"

namespace boxserve {
namespace {

// One batch uploads while another computes.
constexpr Lanes kGpuLanes = {.total = 2, .per_target = 2};

// Each batch that runs holds a network's working memory. With more cores, each gets several.
constexpr int kMostCpuBatches = 32;

class TorchRuntime : public Runtime {
 public:
  TorchRuntime(const DeviceOptions& options, Observer& observer)
      : options_(options),
        policy_(options.fallback, observer),
        cores_(options.threads > 0 ? options.threads : AvailableCores()) {}

  void Start() override {
    RegisterExportedOperators();
    UseCores(cores_);
    devices_.emplace(options_, policy_, cores_);
    started_ = true;
  }

  std::vector<DeviceInfo> Devices() const override {
    return started_ ? devices_->Describe() : std::vector<DeviceInfo>();
  }

  std::vector<Lanes> DeviceLanes() const override {
    std::vector<Lanes> lanes(devices_->gpus().size(), kGpuLanes);
    const int batches = std::min(cores_, kMostCpuBatches);
    lanes.push_back({.total = batches + 1, .per_target = batches});
    return lanes;
  }

  int cores() const override { return cores_; }
  void ReleaseWorkingMemory() override { fusion::Arena::ReleaseIdle(); }

  std::shared_ptr<Model> Load(const std::string& name, const std::filesystem::path& file,
                              const ModelConfig& config, std::stop_token stop) override {
    try {
      const TorchModel::Context context = {options_, *devices_, policy_, cores_};
      return std::make_shared<TorchModel>(name, file, config, context, stop);
    } catch (const Error&) {
      throw;
    } catch (const std::exception& error) {
      RefuseModel("The model cannot be run: {}. Export it again.", ClassifyFault(error).reason);
    }
  }

  std::vector<std::filesystem::path> WeightFiles(const std::filesystem::path& file) const override {
    return WeightFilesOf(file);
  }

 private:
  const DeviceOptions options_;
  const FallbackPolicy policy_;
  const int cores_;
  std::optional<DeviceSet> devices_;
  std::atomic<bool> started_ = false;
};

}  // namespace

std::unique_ptr<Runtime> MakeTorchRuntime(const DeviceOptions& options, Observer& observer) {
  // LibTorch keeps up to 10,000 cuDNN plans, of about 200 KiB each. This is set here, before the
  // engine has threads that might be reading the environment.
  setenv("TORCH_CUDNN_V8_API_LRU_CACHE_LIMIT", "2048", /*overwrite=*/0);
  MemoryCap::Install();
  return std::make_unique<TorchRuntime>(options, observer);
}

}  // namespace boxserve
