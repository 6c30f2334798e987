#include "server/pipeline.h"

#include "core/base/log.h"
#include "server/units.h"

namespace boxserve {
namespace {

// Overload and cancellation come in floods, just when there is no time to write about them.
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
              {"device", response.execution.device},
              {"detections", std::to_string(response.detections.size())},
              {"total_ms", fmt::format("{:.1f}", total.count())}});
}

// An id that is too long must not flood the log on its way out.
Outcome Refused(Error error, std::string_view request_id) {
  return {.request_id = std::string(request_id.substr(0, kLongestRequestId)),
          .result = std::move(error)};
}

}  // namespace

void Submit(Engine& engine, std::shared_ptr<const v1::DetectRequest> message, const Call& call,
            Engine::Callback done) {
  Request request;
  try {
    request = FromProto(*message);
  } catch (const Error& error) {
    done(Refused(error, message->request_id()));
    return;
  }
  request.deadline = call.deadline;
  request.cancelled = call.cancelled;
  engine.Detect(std::move(request), [message = std::move(message), done = std::move(done)](
                                        Outcome outcome) { done(std::move(outcome)); });
}

Pipeline::Pipeline(const ServeOptions& options, Engine& engine, Metrics& metrics)
    : options_(options), engine_(engine), metrics_(metrics), token_(options.token_file) {}

void Pipeline::Detect(std::shared_ptr<const v1::DetectRequest> message, const Call& call,
                      std::function<void(Reply)> done) {
  const size_t bytes = message->encoded_image().size() + message->raw_image().pixels().size();
  if (auto error = CheckSize(bytes)) {
    done(Refuse(call, std::move(*error), message->request_id()));
    return;
  }
  Submit(engine_, std::move(message), call,
         [this, protocol = call.protocol, done = std::move(done)](const Outcome& outcome) {
           done(Record(protocol, outcome));
         });
}

Reply Pipeline::Refuse(const Call& call, Error error, std::string_view request_id) {
  return Record(call.protocol, Refused(std::move(error), request_id));
}

std::optional<Error> Pipeline::CheckToken(std::string_view authorization) const {
  return token_.Refusal(authorization);
}

std::optional<Error> Pipeline::CheckSize(uint64_t image_bytes) const {
  if (std::cmp_less_equal(image_bytes, options_.max_request_bytes)) return std::nullopt;
  return Error(Code::kResourceExhausted,
               "The image is {} bytes, over the limit of {}. Send a smaller or compressed one, or "
               "raise --max-request-bytes.",
               image_bytes, FormatBytes(options_.max_request_bytes));
}

std::optional<std::string> Pipeline::LivenessFailure() const {
  if (options_.liveness != Liveness::kGpu) return std::nullopt;
  for (const DeviceInfo& device : engine_.ListDevices()) {
    if (device.state == DeviceState::kLost) {
      return fmt::format("{} is lost until a restart: {}", device.name, device.reason);
    }
  }
  return std::nullopt;
}

Reply Pipeline::Record(std::string_view protocol, const Outcome& outcome) {
  metrics_.OnRequest(protocol, outcome);
  LogRequest(protocol, outcome, options_.log_requests);
  return ToProto(outcome);
}

}  // namespace boxserve
