#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <string_view>

#include "core/engine/engine.h"
#include "server/metrics.h"
#include "server/options.h"
#include "server/security.h"
#include "server/translate.h"

namespace boxserve {

// What a transport knows of a request besides its message.
struct Call {
  std::string_view protocol;  // A literal: "grpc", "stream" or "http".
  Clock::time_point deadline = Clock::time_point::max();
  std::shared_ptr<std::atomic<bool>> cancelled = std::make_shared<std::atomic<bool>>(false);
};

// Runs `message` on `engine`, keeping it alive meanwhile. Completes as Engine::Detect does.
void Submit(Engine& engine, std::shared_ptr<const v1::DetectRequest> message, const Call& call,
            Engine::Callback done);

// What gRPC and HTTP share: the engine, the token, the size limit, the metrics, the request log
// and the state that probes report. All methods are thread-safe and none blocks.
class Pipeline {
 public:
  // The arguments must outlive it. Throws if the token file cannot be used.
  Pipeline(const ServeOptions& options, Engine& engine, Metrics& metrics);

  // Calls `done` exactly once, on any thread, possibly before returning.
  void Detect(std::shared_ptr<const v1::DetectRequest> message, const Call& call,
              std::function<void(Reply)> done);

  // Counts and logs a detection request that is turned away before it reaches the engine.
  Reply Refuse(const Call& call, Error error, std::string_view request_id = {});

  std::optional<Error> CheckToken(std::string_view authorization) const;
  std::optional<Error> CheckSize(uint64_t image_bytes) const;

  // Readiness goes off while requests are still served, so that balancers can move away first.
  void StopBeingReady() { leaving_ = true; }
  bool Ready() const { return !leaving_ && engine_.Ready(); }

  // Why the process should be restarted, if it should.
  std::optional<std::string> LivenessFailure() const;

  const ServeOptions& options() const { return options_; }
  const Engine& engine() const { return engine_; }

 private:
  Reply Record(std::string_view protocol, const Outcome& outcome);

  const ServeOptions& options_;
  Engine& engine_;
  Metrics& metrics_;
  const TokenCheck token_;
  std::atomic<bool> leaving_ = false;
};

// The retry hint of a transport's own limits, which cannot see the engine's queues.
inline constexpr std::chrono::milliseconds kTransportRetryHint{250};

}  // namespace boxserve
