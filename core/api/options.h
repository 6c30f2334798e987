#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "core/api/precision.h"

namespace boxserve {

// Each limit's error names its flag: --max-pixels, --max-requests-in-flight, and so on.
struct Limits {
  int64_t max_pixels = 120'000'000;
  int max_requests_in_flight = 1024;
  int64_t max_bytes_in_flight = int64_t{512} << 20;
  int64_t max_pixels_in_flight = 400'000'000;
  int max_queue = 64;         // Accepted and unanswered requests and tiles, for each model.
  int max_tiles = 64;         // For each request.
  int max_input_size = 2048;  // That a request may ask for, beyond its model's own.
};

enum class GpuLayout { kAuto, kChannelsFirst, kChannelsLast };

struct DeviceOptions {
  std::vector<std::string> devices = {"auto"};  // "auto", "cpu", "cuda" or "cuda:N".
  bool fallback = true;
  Precision precision = Precision::kFp32;  // For GPUs; a model's YAML overrides it.
  int max_batch = 0;                       // 0 means 8 on a GPU and 1 on the CPU.
  int threads = 0;                         // 0 follows the CPU quota and the affinity mask.
  int64_t gpu_memory_limit_bytes = 0;      // For each GPU; 0 means all of it.
  std::chrono::milliseconds gpu_idle_release{10'000};    // Idle time before caches are freed.
  std::chrono::milliseconds gpu_retry_interval{30'000};  // Cool-down after running out of memory.
  GpuLayout gpu_layout = GpuLayout::kAuto;
  // How long a device may take over one batch before it counts as stalled. 0 means for ever.
  std::chrono::milliseconds stall_timeout{120'000};
};

enum class LoadPolicy {
  kEager,     // A model is loaded when its files appear or change.
  kOnDemand,  // A model is loaded when a request needs it.
};

struct EngineOptions {
  std::filesystem::path models;        // A model folder, or one model's file.
  std::filesystem::path model_config;  // A folder whose NAME.yaml replaces the one beside a model.
  std::string only_model;              // If set, the folder's other models are left alone.
  std::string default_model;
  std::chrono::milliseconds poll_interval{2'000};  // 0 reloads only on request.
  std::chrono::microseconds max_batch_wait{2'000};
  Limits limits;
  DeviceOptions device;
  LoadPolicy load = LoadPolicy::kEager;
  int64_t model_memory_limit_bytes = 0;  // For all loaded models together; 0 means no limit.
  // How long one load may take. 0 means for ever. Unset, it follows the stall timeout.
  std::optional<std::chrono::milliseconds> load_timeout;
  // How long one run or load may still take once the engine drains.
  std::chrono::milliseconds drain_timeout{20'000};
};

}  // namespace boxserve
