#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <stop_token>
#include <string>
#include <variant>
#include <vector>

#include "core/api/device_info.h"
#include "core/api/model_config.h"
#include "core/api/model_info.h"
#include "core/api/request.h"
#include "core/runtime/input.h"
#include "core/scheduling/batcher.h"

// The seam between the engine and whatever runs networks. Devices are numbered as in
// Runtime::DeviceLanes, where the CPU comes last.
namespace boxserve {

struct RunOptions {
  int cores = 1;
  // Asks the run to give up, which it does at the next turn of any loop in the model.
  std::stop_token stop;
};

struct BatchDone {
  std::vector<Found> found;  // For each input.
  Execution execution;
};

// The device failed the batch, and the model has taken a step. The batch is to be queued again.
struct Replay {
  bool on_cpu = false;
};

using BatchResult = std::variant<BatchDone, Replay>;

// A loaded, warm model. Thread-safe.
class Model : public BatchTarget {
 public:
  virtual const ModelSpec& spec() const = 0;
  virtual std::vector<ReplicaInfo> Replicas() const = 0;
  virtual std::vector<Fallback> Fallbacks() const = 0;

  // The host memory that it holds while idle.
  virtual int64_t memory_bytes() const = 0;

  // The size at which the network sees an image of this size. Throws as Prepare would.
  virtual Size NetworkSize(Size image) const = 0;

  // The work that needs no device, done on a decoder's thread. Throws Error.
  virtual Input Prepare(Image image) const = 0;

  // Runs inputs of one shape. On a GPU it returns even if the GPU hangs; on the CPU it takes as
  // long as the model does. Throws Error: INTERNAL if one of the inputs may be the cause, and any
  // other code if the whole batch is refused.
  virtual BatchResult Run(int device, Inputs inputs, const RunOptions& options) = 0;
};

class Runtime {
 public:
  virtual ~Runtime() = default;

  // Finds and tests the devices. It must return before any other method but Devices is called.
  virtual void Start() = 0;

  virtual std::vector<DeviceInfo> Devices() const = 0;
  virtual std::vector<Lanes> DeviceLanes() const = 0;
  virtual int cores() const = 0;

  // Loads, checks and warms a model, which must not outlive the runtime. Several loads may run at
  // once. `stop` is as in RunOptions. Throws Error.
  virtual std::shared_ptr<Model> Load(const std::string& name, const std::filesystem::path& file,
                                      const ModelConfig& config, std::stop_token stop) = 0;

  // The other files that a model keeps its weights in, whether or not they are there.
  virtual std::vector<std::filesystem::path> WeightFiles(const std::filesystem::path&) const {
    return {};
  }

  // Frees the host's working memory that is kept between runs.
  virtual void ReleaseWorkingMemory() = 0;
};

}  // namespace boxserve
