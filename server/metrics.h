#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <string_view>

#include "core/api/observer.h"
#include "core/engine/engine.h"

namespace boxserve {

// What the ports know, and the engine does not.
struct ServerGauges {
  bool ready = false;
  int open_streams = 0;
  int64_t grpc_upload_bytes = 0;
  int64_t http_upload_bytes = 0;
};

// Prometheus metrics. No label value comes from a caller. All methods are thread-safe.
class Metrics : public Observer {
 public:
  Metrics();
  ~Metrics() override;

  void OnBatch(std::string_view model, std::string_view device, int size) override;
  void OnFallback(std::string_view model, const Fallback& step) override;
  void OnModelLoad(std::string_view model, bool succeeded) override;
  void OnStall(std::string_view model) override;
  void OnModelFreed(std::string_view model, bool evicted) override;
  void OnRequest(std::string_view protocol, const Outcome& outcome);
  void OnSkippedFrame();

  // The text exposition format. Gauges are read now, so a removed model leaves none behind.
  std::string Scrape(const Engine& engine, const ServerGauges& server) const;

  // Grows with every request, and every model that is loaded or freed.
  uint64_t events() const { return events_; }
  uint64_t models_freed() const { return models_freed_; }

 private:
  struct Families;
  std::unique_ptr<Families> families_;
  std::atomic<uint64_t> events_ = 0;
  std::atomic<uint64_t> models_freed_ = 0;
};

}  // namespace boxserve
