#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <string_view>

#include "core/engine/engine.h"
#include "server/credentials.h"
#include "server/metrics.h"
#include "server/options.h"
#include "server/owned_request.h"

namespace boxserve {

// What a transport knows of a request besides its message.
struct Call {
  std::string_view protocol;  // A literal: "grpc", "stream", "track" or "http".
  Clock::time_point deadline = Clock::time_point::max();
  std::shared_ptr<std::atomic<bool>> cancelled = std::make_shared<std::atomic<bool>>(false);
  std::shared_ptr<Observation> seen;  // For a frame that is to be tracked; see Engine::Detect.
};

// A small black image, which has a model loaded if it is not.
OwnedRequest BlankRequest(std::string model);

// Runs `owned` on `engine`, keeping its image alive meanwhile. Completes as Engine::Detect does.
void Submit(Engine& engine, OwnedRequest owned, const Call& call, Engine::Callback done);

// What every protocol shares: the engine, the credentials, the size limit, the metrics, the request
// log and the state that probes report. All methods are thread-safe and none blocks.
class Pipeline {
 public:
  // The arguments must outlive it.
  Pipeline(const ServeOptions& options, const Credentials& credentials, Engine& engine,
           Metrics& metrics);

  // Calls `done` exactly once, on any thread, possibly before returning.
  void Detect(OwnedRequest owned, const Call& call, Engine::Callback done);

  // Describes a model that is ready, once it has loaded it if need be. Calls `done` as Detect does.
  using Described = std::function<void(std::variant<ModelInfo, Error>)>;
  void DescribeLoaded(const std::string& name, const Call& call, Described done);

  // Counts and logs a detection request that is turned away before it reaches the engine.
  Outcome Refuse(const Call& call, Error error, std::string_view request_id = {});

  void CountSkippedFrame() { metrics_.OnSkippedFrame(); }

  std::optional<Error> CheckToken(std::string_view authorization) const;
  std::optional<Error> CheckSize(uint64_t image_bytes) const;

  // Readiness goes off while requests are still served, so that balancers can move away first.
  void StopBeingReady() { leaving_ = true; }
  bool Ready() const { return !leaving_ && engine_.Ready(); }

  // Why the process should be restarted, if it should.
  std::optional<std::string> LivenessFailure() const;

  const ServeOptions& options() const { return options_; }
  const Credentials& credentials() const { return credentials_; }
  const Engine& engine() const { return engine_; }

 private:
  void Record(std::string_view protocol, const Outcome& outcome);

  const ServeOptions& options_;
  const Credentials& credentials_;
  Engine& engine_;
  Metrics& metrics_;
  std::atomic<bool> leaving_ = false;
};

}  // namespace boxserve
