#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <deque>
#include <set>
#include <string>

#include "core/devices/capability.h"

// Simulated NVIDIA GPUs. docs/testing.md lists their settings; __init__.py drives them.
namespace boxserve::simulated {

// What changes while a GPU runs. It lies in a file that a test maps too, so that both sides see
// a change at once. __init__.py repeats the layout.
struct Panel {
  std::atomic<int64_t> taken_bytes;        // By another program.
  std::atomic<int64_t> lost_at_operation;  // 0 for never.
  std::atomic<int64_t> held;               // While it is not 0, operations and allocations wait.
  std::atomic<int64_t> waiting;
  std::atomic<int64_t> operations;
  std::atomic<int64_t> allocated_bytes;
  std::atomic<int64_t> reserved_bytes;  // Allocated or cached.
  std::atomic<int64_t> peak_bytes;
  std::atomic<int64_t> refused_allocations;
  std::atomic<int64_t> spilled_bytes;  // The most that has lain in host memory at once.
  std::atomic<int64_t> uploaded_bytes;
  std::atomic<int64_t> host_waits;   // Copies and operators for which CUDA would drain its stream.
  std::atomic<int64_t> has_context;  // Something has made CUDA set up this GPU.

  // cuDNN's.
  std::atomic<int64_t> plans_built;
  std::atomic<int64_t> plans_benchmarked;
  std::atomic<int64_t> plan_cache_limit;  // For each thread.
  std::atomic<int64_t> batch_sizes;       // Bit N is set once a batch of N has been convolved.
  std::atomic<int64_t> channels_last_convolutions;
  std::atomic<int64_t> channels_first_convolutions;
  std::atomic<int64_t> tf32_convolutions;
};

// One GPU's memory and health. It throws what LibTorch's CUDA backend throws. Thread-safe.
class Gpu {
 public:
  struct Settings {
    Capability capability = {8, 6};
    int64_t memory_bytes = int64_t{8} << 30;
    std::set<std::string, std::less<>> missing;     // Our operators and aten:: ones with no kernel.
    std::set<std::string, std::less<>> wrong;       // Those that give wrong results.
    std::set<std::string, std::less<>> misindexed;  // Those that write one column too far.
    std::chrono::milliseconds convolution_time{0};  // Of its own, which the host does not wait for.
    bool tf32_truncates = false;                    // It cuts bits off where others round.
    bool mixes_batches = false;  // Its convolutions leak one image into the next.
    bool mig = false;            // It is a MIG instance, which NVML says nothing of.
    bool wsl = false;            // When full, it spills to host memory.
    bool fp16_nan = false;
    bool no_fused_attention = false;
    bool broken_cudnn = false;
    bool contagious = false;  // Its loss poisons every GPU.
    bool disguised = false;   // Its loss shows as a cuDNN failure.
  };

  // The GPUs that BOXSERVE_SIMULATED_GPUS describes.
  static std::deque<Gpu>& All();

  Gpu(int index, Settings settings, Panel& panel);

  int index() const { return index_; }
  const Settings& settings() const { return settings_; }
  bool lost() const { return lost_; }
  Panel& panel() const { return panel_; }

  void CheckNotLost() const;
  void BeginOperation();

  // Its stream. Results are there at once, but whatever waits for them waits for this time.
  using TimePoint = std::chrono::steady_clock::time_point;
  void Enqueue(std::chrono::milliseconds work);
  TimePoint IdleAt() const;

  void Allocate(int64_t bytes);
  void Free(int64_t bytes) noexcept;
  void LimitMemory(int64_t bytes) { limit_bytes_ = bytes; }
  void ReleaseCache();

 private:
  void WaitWhileHeld();

  int index_;
  Settings settings_;
  Panel& panel_;
  std::atomic<int64_t> limit_bytes_ = 0;
  std::atomic<bool> lost_ = false;
  std::atomic<TimePoint> busy_until_;
};

[[noreturn]] void ThrowNoKernelImage();

}  // namespace boxserve::simulated
