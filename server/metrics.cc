#include "server/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include "core/base/text.h"
#include "server/log_queue.h"
#include "server/state_names.h"

namespace boxserve {
namespace {

using prometheus::Counter;
using prometheus::Family;
using prometheus::Histogram;
using prometheus::Registry;

const Histogram::BucketBoundaries kSecondsBuckets = {
    0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30};
const Histogram::BucketBoundaries kBatchBuckets = {1, 2, 4, 8, 16, 32, 64};

Family<Counter>& AddCounter(Registry& registry, const char* name, const char* help) {
  return prometheus::BuildCounter().Name(name).Help(help).Register(registry);
}

Family<Histogram>& AddHistogram(Registry& registry, const char* name, const char* help) {
  return prometheus::BuildHistogram().Name(name).Help(help).Register(registry);
}

Family<prometheus::Gauge>& AddGauge(Registry& registry, const char* name, const char* help) {
  return prometheus::BuildGauge().Name(name).Help(help).Register(registry);
}

void AddModelGauges(Registry& registry, const std::vector<ModelInfo>& models) {
  auto& states = AddGauge(registry, "boxserve_model_state", "1 for the state that a model is in.");
  auto& digests = AddGauge(registry, "boxserve_model_info",
                           "Always 1; the label has the SHA-256 of the file that a model serves.");
  auto& stale = AddGauge(registry, "boxserve_model_stale",
                         "1 if a model serves its previous file because its new one failed.");
  auto& depths =
      AddGauge(registry, "boxserve_queue_depth", "A model's accepted and unanswered requests.");
  auto& memory = AddGauge(registry, "boxserve_model_memory_bytes",
                          "The host memory that a model holds; 0 while it is not loaded.");
  auto& stuck = AddGauge(registry, "boxserve_model_stuck_runs",
                         "A model's runs that stalled and cannot be stopped.");
  for (const ModelInfo& model : models) {
    const std::string name = ValidUtf8(model.name);
    for (const auto state : {ModelState::kLoading, ModelState::kReady, ModelState::kFailed}) {
      states.Add({{"model", name}, {"state", std::string(Name(state))}}).Set(model.state == state);
    }
    if (!model.digest.empty()) digests.Add({{"model", name}, {"digest", model.digest}}).Set(1);
    stale.Add({{"model", name}}).Set(model.stale);
    depths.Add({{"model", name}}).Set(model.queue_depth);
    memory.Add({{"model", name}}).Set(static_cast<double>(model.memory_bytes));
    stuck.Add({{"model", name}}).Set(model.stuck_runs);
  }
}

void AddDeviceGauges(Registry& registry, const std::vector<DeviceInfo>& devices) {
  auto& states = AddGauge(registry, "boxserve_device_state", "1 for the state a device is in.");
  for (const DeviceInfo& device : devices) {
    for (const auto state : {DeviceState::kReady, DeviceState::kSkipped, DeviceState::kLost}) {
      states.Add({{"device", ValidUtf8(device.name)}, {"state", std::string(Name(state))}})
          .Set(device.state == state);
    }
  }
}

}  // namespace

struct Metrics::Families {
  Registry registry;
  Family<Counter>& requests = AddCounter(registry, "boxserve_requests_total",
                                         "Detection requests and stream frames, by outcome.");
  Family<Counter>& detections =
      AddCounter(registry, "boxserve_detections_total", "Detections returned.");
  Counter& skipped_frames = AddCounter(registry, "boxserve_skipped_frames_total",
                                       "Frames of live Track calls that gave way to newer ones.")
                                .Add({});
  Family<Counter>& fallbacks = AddCounter(registry, "boxserve_fallbacks_total",
                                          "Steps taken so that a device could not fail a request.");
  Family<Counter>& loads =
      AddCounter(registry, "boxserve_model_loads_total", "Loads and reloads of a model.");
  Family<Counter>& evictions = AddCounter(registry, "boxserve_model_evictions_total",
                                          "Times that a model was unloaded to make room.");
  Family<Counter>& stalls = AddCounter(registry, "boxserve_model_stalls_total",
                                       "Runs that were given up because they took too long.");
  Family<Histogram>& stages = AddHistogram(registry, "boxserve_stage_seconds",
                                           "Time that served requests spent in each stage.");
  Family<Histogram>& batches =
      AddHistogram(registry, "boxserve_batch_size", "Images that ran together.");
};

Metrics::Metrics() : families_(std::make_unique<Families>()) {
  AddGauge(families_->registry, "boxserve_build_info", "Always 1; the labels name the build.")
      .Add({{"version", BOXSERVE_VERSION}, {"flavor", BOXSERVE_FLAVOR}})
      .Set(1);
}

Metrics::~Metrics() = default;

void Metrics::OnBatch(std::string_view model, std::string_view device, int size) {
  families_->batches
      .Add({{"model", ValidUtf8(model)}, {"device", ValidUtf8(device)}}, kBatchBuckets)
      .Observe(size);
}

void Metrics::OnFallback(std::string_view model, const Fallback& step) {
  families_->fallbacks
      .Add({{"model", ValidUtf8(model)},
            {"device", ValidUtf8(step.device)},
            {"kind", std::string(Name(step.kind))},
            {"subject", ValidUtf8(step.subject)}})
      .Increment();
}

void Metrics::OnModelLoad(std::string_view model, bool succeeded) {
  ++events_;
  families_->loads.Add({{"model", ValidUtf8(model)}, {"result", succeeded ? "ok" : "failed"}})
      .Increment();
  // Prometheus sees the first of a rare event as an increase only if its series began at zero.
  families_->evictions.Add({{"model", ValidUtf8(model)}});
  families_->stalls.Add({{"model", ValidUtf8(model)}});
}

void Metrics::OnStall(std::string_view model) {
  families_->stalls.Add({{"model", ValidUtf8(model)}}).Increment();
}

void Metrics::OnModelFreed(std::string_view model, bool evicted) {
  ++events_;
  ++models_freed_;
  if (evicted) families_->evictions.Add({{"model", ValidUtf8(model)}}).Increment();
}

void Metrics::OnRequest(std::string_view protocol, const Outcome& outcome) {
  ++events_;
  const std::string model = ValidUtf8(outcome.model);
  const auto* response = std::get_if<Response>(&outcome.result);
  const Code code = response ? Code::kOk : std::get<Error>(outcome.result).code();
  families_->requests
      .Add({{"model", model},
            {"code", std::string(Name(code))},
            {"protocol", std::string(protocol)}})
      .Increment();
  if (!response) return;

  families_->detections.Add({{"model", model}})
      .Increment(static_cast<double>(response->detections.size()));
  const StageTimes& times = response->execution.times;
  const std::pair<const char*, Clock::duration> stages[] = {
      {"decode", times.decode},           {"queue", times.queue},
      {"preprocess", times.preprocess},   {"inference", times.inference},
      {"postprocess", times.postprocess}, {"total", times.total}};
  for (const auto& [stage, time] : stages) {
    families_->stages.Add({{"model", model}, {"stage", stage}}, kSecondsBuckets)
        .Observe(std::chrono::duration<double>(time).count());
  }
}

void Metrics::OnSkippedFrame() { families_->skipped_frames.Increment(); }

std::string Metrics::Scrape(const Engine& engine, const ServerGauges& server) const {
  Registry now;
  const auto set = [&](const char* name, const char* help, int64_t value) {
    AddGauge(now, name, help).Add({}).Set(static_cast<double>(value));
  };
  const Engine::Load load = engine.InFlight();
  set("boxserve_ready", "1 if the server asks for traffic.", server.ready);
  set("boxserve_requests_in_flight", "Requests accepted and not yet answered.", load.requests);
  set("boxserve_bytes_in_flight", "Bytes that those requests hold.", load.bytes);
  set("boxserve_pixels_in_flight", "Pixels that those requests hold.", load.pixels);
  set("boxserve_open_streams", "DetectStream and Track calls in progress.", server.open_streams);
  auto& uploads = AddGauge(now, "boxserve_upload_bytes", "Room held by large requests arriving.");
  uploads.Add({{"protocol", "grpc"}}).Set(static_cast<double>(server.grpc_upload_bytes));
  uploads.Add({{"protocol", "http"}}).Set(static_cast<double>(server.http_upload_bytes));
  AddCounter(now, "boxserve_log_lines_dropped_total", "Lines that the log's reader did not take.")
      .Add({})
      .Increment(static_cast<double>(DroppedLogLines()));
  AddModelGauges(now, engine.ListModels());
  AddDeviceGauges(now, engine.ListDevices());

  const prometheus::TextSerializer serializer;
  return serializer.Serialize(families_->registry.Collect()) + serializer.Serialize(now.Collect());
}

}  // namespace boxserve
