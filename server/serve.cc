#include "server/serve.h"

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <future>
#include <thread>

#include "core/base/log.h"
#include "core/serving/torch_runtime.h"
#include "server/grpc/grpc_server.h"
#include "server/http/routes.h"
#include "server/log_queue.h"
#include "server/periodic.h"
#include "server/pipeline.h"
#include "server/process.h"
#include "server/signals.h"
#include "server/units.h"
#include "server/upload_gate.h"

namespace boxserve {
namespace {

using namespace std::chrono_literals;

// How often gRPC's health service catches up with the engine.
constexpr timespec kTick = {.tv_sec = 0, .tv_nsec = 50'000'000};
// How long clients have, once all work is done, to take their replies.
constexpr auto kLastRepliesTimeout = 10s;

void Validate(const ServeOptions& options) {
  if (options.client_timeout < 1s) {
    throw Error(Code::kInvalidArgument, "--client-timeout ({}) must be at least 1s.",
                FormatDuration(options.client_timeout));
  }
  if (options.max_upload_bytes < 2 * options.max_request_bytes) {
    throw Error(Code::kInvalidArgument,
                "--max-upload-bytes ({}) must be at least twice --max-request-bytes ({}).",
                FormatBytes(options.max_upload_bytes), FormatBytes(options.max_request_bytes));
  }
}

void Announce(std::string_view protocol, const Address& address) {
  log::Write(log::Level::kInfo, "listening",
             {{"protocol", protocol}, {"address", address.ToString()}});
}

void WarnIfExposed(const ServeOptions& options, const Address& address) {
  if (IsLoopback(address.host) || !options.tls.peer_ca.empty()) return;
  if (options.token_file.empty()) {
    log::Warning("{} is open to whoever can reach it; see --token-file and --tls-client-ca",
                 address.ToString());
  } else if (options.tls.certificate.empty()) {
    log::Warning("the token reaches {} unencrypted; see --tls-cert", address.ToString());
  }
}

class Server {
 public:
  explicit Server(const ServeOptions& options)
      : options_(options),
        credentials_(options.tls, options.token_file),
        engine_(options.engine, MakeTorchRuntime(options.engine.device, metrics_), metrics_),
        pipeline_(options, credentials_, engine_, metrics_),
        grpc_(pipeline_),
        http_gate_(options.max_upload_bytes, options.client_timeout) {
    if (options.http) {
      http_ = http::ListenForApi(*options.http, pipeline_, http_gate_, grpc_.address().port);
    }
    if (options.metrics) {
      metrics_port_ =
          http::ListenForMetrics(*options.metrics, pipeline_, [this] { return Scrape(); });
    }
    Announce("grpc", grpc_.address());
    if (http_) Announce("http", http_->address());
    if (metrics_port_) Announce("metrics", metrics_port_->address());
    WarnIfExposed(options, grpc_.address());
    if (http_) WarnIfExposed(options, http_->address());
  }

  // After a failed start, the engine must answer its requests before their calls are destroyed.
  ~Server() { engine_.Drain(); }

  void RunUntilSignalled(const sigset_t& signals) {
    starting_ = std::async(std::launch::async, [this] { engine_.Start(); });
    while (true) {
      const int signal = sigtimedwait(&signals, nullptr, &kTick);
      if (signal == SIGTERM || signal == SIGINT) return;
      if (signal == SIGHUP) {
        log::Info("reading the model folder again");
        engine_.Reload();
      }
      if (starting_.valid() && !StillStarting()) starting_.get();
      // It gets ready without a load that hangs, though its start has not ended.
      if (!starting_.valid() || was_ready_.has_value() || pipeline_.Ready()) PublishHealth();
      ReturnMemoryOfFreedModels();
      ReleaseMemoryIfIdle();
    }
  }

  // It ends the process without running destructors, which would wait for any thread that is stuck
  // in a model, a driver or a file system.
  [[noreturn]] void ShutDown() {
    pipeline_.StopBeingReady();
    grpc_.SetHealth(false, true);
    LetSigintKill();  // For whoever will not wait.
    log::Info("shutting down");
    std::this_thread::sleep_for(options_.shutdown_delay);

    grpc_.Interrupt();
    engine_.Drain();
    std::future<void> closed = std::async(std::launch::async, [this] {
      const std::jthread closing_http([this] { http_.reset(); });
      grpc_.Stop();
    });
    if (closed.wait_for(kLastRepliesTimeout) == std::future_status::timeout) {
      log::Warning("some clients did not finish their calls in time");
    }
    log::Info("stopped");
    FlushLog();
    std::_Exit(EXIT_SUCCESS);
  }

 private:
  std::string Scrape() const {
    return metrics_.Scrape(engine_, {.ready = pipeline_.Ready(),
                                     .open_streams = grpc_.open_streams(),
                                     .grpc_upload_bytes = grpc_.upload_bytes(),
                                     .http_upload_bytes = http_gate_.reserved_bytes()});
  }

  void DropSlowClients() {
    grpc_.DropSlowClients();
    http_gate_.DropSlowUploads(Clock::now());
  }

  bool StillStarting() const {
    return starting_.valid() && starting_.wait_for(0s) == std::future_status::timeout;
  }

  void PublishHealth() {
    const bool ready = pipeline_.Ready();
    const std::optional<std::string> failure = pipeline_.LivenessFailure();
    if (ready == was_ready_ && failure.has_value() == was_failing_) return;
    grpc_.SetHealth(ready, !failure);
    if (failure && !was_failing_) log::Warning("asking for a restart: {}", *failure);
    if (ready != was_ready_) LogReadiness(ready);
    was_ready_ = ready;
    was_failing_ = failure.has_value();
  }

  void LogReadiness(bool ready) const {
    if (!ready) {
      log::Warning(
          "no model is ready: put a TorchScript or ONNX detector in '{}' (see boxserve-models)",
          options_.engine.models.string());
      return;
    }
    const auto count =
        std::ranges::count(engine_.ListModels(), ModelState::kReady, &ModelInfo::state);
    log::Write(log::Level::kInfo, "ready", {{"models", std::to_string(count)}});
  }

  // A server that is never idle must shrink too.
  void ReturnMemoryOfFreedModels() {
    const uint64_t freed = metrics_.models_freed();
    if (freed != seen_models_freed_) ReleaseFreeMemory();
    seen_models_freed_ = freed;
  }

  // Once after each busy period, so that the process does not stay at the size of its largest
  // burst.
  void ReleaseMemoryIfIdle() {
    const uint64_t events = metrics_.events();
    if (events != seen_events_ || engine_.InFlight().requests > 0) {
      seen_events_ = events;
      release_at_ = Clock::now() + kIdleBeforeRelease;
    } else if (Clock::now() >= release_at_) {
      release_at_ = Clock::time_point::max();
      engine_.ReleaseWorkingMemory();
      ReleaseFreeMemory();
      log::Debug("released free memory");
    }
  }

  static constexpr auto kIdleBeforeRelease = 2s;

  const ServeOptions& options_;
  Credentials credentials_;
  Metrics metrics_;
  Engine engine_;
  Pipeline pipeline_;
  GrpcServer grpc_;
  UploadGate http_gate_;
  // Not in the main loop, since it must go on during a shutdown.
  const Periodic slow_client_check_{kSlowClientCheck, [this] { DropSlowClients(); }};
  std::unique_ptr<http::Listener> http_;
  std::unique_ptr<http::Listener> metrics_port_;
  std::future<void> starting_;
  std::optional<bool> was_ready_;
  bool was_failing_ = false;
  uint64_t seen_events_ = 0;
  uint64_t seen_models_freed_ = 0;
  Clock::time_point release_at_ = Clock::time_point::max();
};

}  // namespace

void Serve(const ServeOptions& options) {
  Validate(options);
  const sigset_t signals = BlockServerSignals();
  std::signal(SIGPIPE, SIG_IGN);  // A log reader that has gone must not end the service.
  QueueTheLog();
  Server server(options);
  server.RunUntilSignalled(signals);
  server.ShutDown();
}

}  // namespace boxserve
