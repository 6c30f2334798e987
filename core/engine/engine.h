#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/api/device_info.h"
#include "core/api/model_info.h"
#include "core/api/observer.h"
#include "core/api/options.h"
#include "core/api/request.h"

namespace boxserve {

class Runtime;
struct Observation;

// Images in, detections out, for every model in a folder. All methods are thread-safe.
class Engine {
 public:
  using Callback = std::function<void(Outcome)>;

  struct Load {
    int requests = 0;
    int64_t bytes = 0;
    int64_t pixels = 0;
  };

  // `observer` must outlive the engine. Loads nothing yet, so that probes can answer meanwhile.
  Engine(EngineOptions options, std::unique_ptr<Runtime> runtime, Observer& observer);

  // Drains. A run or a load that does not stop within `drain_timeout` is left on its thread.
  ~Engine();

  // Tests the devices, watches the folder, and loads and warms every model unless they load on
  // demand. A model that fails is listed as failed. Throws Error if the folder or the devices
  // cannot be used at all.
  void Start();

  // Never blocks or throws. Calls `done` exactly once, on any thread, possibly before returning.
  // `done` must not block or throw.
  void Detect(Request request, Callback done);

  // The same for a frame of a video. Before a `done` that succeeds, it fills `seen` with what a
  // Tracker needs besides the response.
  void Detect(Request request, std::shared_ptr<Observation> seen, Callback done);

  // Has the folder read again soon, retrying the models that failed. Does not block.
  void Reload();

  // Refuses new requests as UNAVAILABLE, and returns once every accepted one has completed.
  // Those whose run or load goes on for `drain_timeout` more complete as UNAVAILABLE.
  void Drain();

  // A model is ready, Drain has not been called, and Start has finished or waits only for loads
  // that seem to hang.
  bool Ready() const;

  // What is wrong, if it is something that only a restart can mend: threads that cannot be stopped.
  std::optional<std::string> ReasonToRestart() const;

  // Frees the memory that is kept between runs. It is for when the engine is idle.
  void ReleaseWorkingMemory();

  std::vector<ModelInfo> ListModels() const;
  ModelInfo GetModel(std::string_view name) const;  // Resolves and throws as Detect would.
  std::vector<DeviceInfo> ListDevices() const;
  Load InFlight() const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace boxserve
