#include "server/pipeline.h"

#include "core/base/log.h"
#include "server/units.h"

namespace boxserve {
namespace {

// Overload and cancellation are not logged by default: they come in floods, when the server is
// busiest.
log::Level LevelOf(const Error* error, bool log_requests) {
  if (error && error->code() == Code::kInternal) return log::Level::kError;
  const bool routine = !error || error->retry_after().count() > 0 ||
                       error->code() == Code::kCancelled ||
                       error->code() == Code::kDeadlineExceeded;
  return routine && !log_requests ? log::Level::kDebug : log::Level::kInfo;
}

void LogRequest(std::string_view protocol, const Outcome& outcome, bool log_requests) {
  const auto* error = std::get_if<Error>(&outcome.result);
  const log::Level level = LevelOf(error, log_requests);
  if (!log::Enabled(level)) return;
  if (error) {
    log::Write(level, "request failed",
               {{"request_id", outcome.request_id},
                {"protocol", protocol},
                {"model", outcome.model},
                {"code", Name(error->code())},
                {"error", error->what()}});
    return;
  }
  const auto& response = std::get<Response>(outcome.result);
  const std::chrono::duration<double, std::milli> total = response.execution.times.total;
  log::Write(level, "request served",
             {{"request_id", outcome.request_id},
              {"protocol", protocol},
              {"model", outcome.model},
              {"code", Name(Code::kOk)},
              {"model_digest", response.model_digest},
              {"device", response.execution.device},
              {"detections", std::to_string(response.detections.size())},
              {"total_ms", fmt::format("{:.1f}", total.count())}});
}

}  // namespace

OwnedRequest BlankRequest(std::string model) {
  constexpr Size kSize = {64, 64};
  return {{.model = std::move(model), .image = RawImage{{}, kSize, PixelFormat::kGray}},
          std::string(kSize.pixels(), '\0')};
}

void Submit(Engine& engine, OwnedRequest owned, const Call& call, Engine::Callback done) {
  owned.request.deadline = call.deadline;
  owned.request.cancelled = call.cancelled;
  engine.Detect(std::move(owned.request), call.seen,
                [kept = std::move(owned.image_bytes), done = std::move(done)](Outcome outcome) {
                  done(std::move(outcome));
                });
}

Pipeline::Pipeline(const ServeOptions& options, const Credentials& credentials, Engine& engine,
                   Metrics& metrics)
    : options_(options), credentials_(credentials), engine_(engine), metrics_(metrics) {}

void Pipeline::Detect(OwnedRequest owned, const Call& call, Engine::Callback done) {
  if (auto error = CheckSize(owned.image_bytes->size())) {
    done(Refuse(call, std::move(*error), owned.request.id));
    return;
  }
  Submit(engine_, std::move(owned), call,
         [this, protocol = call.protocol, done = std::move(done)](Outcome outcome) {
           Record(protocol, outcome);
           done(std::move(outcome));
         });
}

void Pipeline::DescribeLoaded(const std::string& name, const Call& call, Described done) {
  const auto describe = [this, name]() -> std::variant<ModelInfo, Error> {
    try {
      return engine_.GetModel(name);
    } catch (const Error& error) {
      return error;
    }
  };
  std::variant<ModelInfo, Error> known = describe();
  const auto* model = std::get_if<ModelInfo>(&known);
  const bool complete =
      model == nullptr || (model->state == ModelState::kReady && !model->unloaded);
  if (complete) return done(std::move(known));
  // A request loads the model, or says why it cannot be used.
  Submit(engine_, BlankRequest(name), call, [describe, done = std::move(done)](Outcome outcome) {
    auto* error = std::get_if<Error>(&outcome.result);
    done(error ? std::move(*error) : describe());
  });
}

Outcome Pipeline::Refuse(const Call& call, Error error, std::string_view request_id) {
  // An id that is too long must not flood the log on its way out.
  Outcome outcome{.request_id = std::string(request_id.substr(0, kLongestRequestId)),
                  .result = std::move(error)};
  Record(call.protocol, outcome);
  return outcome;
}

std::optional<Error> Pipeline::CheckToken(std::string_view authorization) const {
  return credentials_.CheckToken(authorization);
}

std::optional<Error> Pipeline::CheckSize(uint64_t image_bytes) const {
  if (std::cmp_less_equal(image_bytes, options_.max_request_bytes)) return std::nullopt;
  return Error(Code::kResourceExhausted,
               "The image is {} bytes, over the limit of {}. Send a smaller or compressed one, or "
               "raise --max-request-bytes.",
               image_bytes, FormatBytes(options_.max_request_bytes));
}

std::optional<std::string> Pipeline::LivenessFailure() const {
  if (auto reason = engine_.ReasonToRestart()) return reason;
  if (options_.liveness != Liveness::kGpu) return std::nullopt;
  for (const DeviceInfo& device : engine_.ListDevices()) {
    if (device.state == DeviceState::kLost) {
      return fmt::format("{} is lost until a restart: {}", device.name, device.reason);
    }
  }
  return std::nullopt;
}

void Pipeline::Record(std::string_view protocol, const Outcome& outcome) {
  metrics_.OnRequest(protocol, outcome);
  LogRequest(protocol, outcome, options_.log_requests);
}

}  // namespace boxserve
