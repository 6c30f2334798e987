#include "tests/support/simulated/gpu.h"

#include <c10/util/Exception.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <mutex>
#include <sstream>
#include <thread>
#include <vector>

namespace boxserve::simulated {
namespace {

std::mutex memory_mutex;

[[noreturn]] void ThrowCudaError(int code, std::string_view name, std::string_view text) {
  throw c10::AcceleratorError(
      {__func__, __FILE__, __LINE__}, code,
      fmt::format("CUDA error: {}\nSearch for `{}' in the CUDA runtime's manual.\nCUDA kernel "
                  "errors might be asynchronously reported at some other API call, so the "
                  "stacktrace below might be incorrect.\n",
                  text, name));
}

std::string Amount(int64_t bytes) {
  const double mebibytes = static_cast<double>(bytes) / (1 << 20);
  return mebibytes > 1024 ? fmt::format("{:.2f} GiB", mebibytes / 1024)
                          : fmt::format("{:.2f} MiB", mebibytes);
}

std::vector<std::string> Split(const std::string& text, char separator) {
  std::vector<std::string> parts;
  std::istringstream stream(text);
  for (std::string part; std::getline(stream, part, separator);) {
    if (!part.empty()) parts.push_back(part);
  }
  return parts;
}

Gpu::Settings Parse(const std::string& text) {
  Gpu::Settings gpu;
  const std::map<std::string, decltype(gpu.missing)*> operator_lists = {
      {"missing", &gpu.missing}, {"wrong", &gpu.wrong}, {"misindexed", &gpu.misindexed}};
  for (const std::string& word : Split(text, ' ')) {
    const std::string key = word.substr(0, word.find('='));
    const std::string value = word.substr(std::min(key.size() + 1, word.size()));
    if (key == "capability") {
      gpu.capability = {std::stoi(value), std::stoi(value.substr(value.find('.') + 1))};
    } else if (key == "memory_mib") {
      gpu.memory_bytes = std::stoll(value) << 20;
    } else if (key == "convolution_ms") {
      gpu.convolution_time = std::chrono::milliseconds(std::stoi(value));
    } else if (operator_lists.contains(key)) {
      const std::vector<std::string> names = Split(value, ',');
      operator_lists.at(key)->insert(names.begin(), names.end());
    } else {
      const std::map<std::string, bool*> flags = {{"fp16_nan", &gpu.fp16_nan},
                                                  {"no_fused_attention", &gpu.no_fused_attention},
                                                  {"broken_cudnn", &gpu.broken_cudnn},
                                                  {"contagious", &gpu.contagious},
                                                  {"disguised", &gpu.disguised},
                                                  {"tf32_truncates", &gpu.tf32_truncates},
                                                  {"mixes_batches", &gpu.mixes_batches},
                                                  {"mig", &gpu.mig},
                                                  {"wsl", &gpu.wsl}};
      TORCH_CHECK(flags.contains(key), "a simulated GPU has no setting '", key, "'");
      *flags.at(key) = true;
    }
  }
  return gpu;
}

Panel* MapPanels(size_t count) {
  const char* path = std::getenv("BOXSERVE_SIMULATED_PANEL");
  const int file = path ? open(path, O_RDWR | O_CLOEXEC) : -1;
  void* memory = mmap(nullptr, count * sizeof(Panel), PROT_READ | PROT_WRITE,
                      path ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS, file, 0);
  TORCH_CHECK(memory != MAP_FAILED, "BOXSERVE_SIMULATED_PANEL cannot be mapped");
  if (path) close(file);
  return static_cast<Panel*>(memory);
}

}  // namespace

std::deque<Gpu>& Gpu::All() {
  // Never destroyed, since a static tensor may be freed later still.
  static auto* const gpus = [] {
    const char* text = std::getenv("BOXSERVE_SIMULATED_GPUS");
    const std::vector<std::string> lines = Split(text ? text : "capability=8.6", ';');
    auto* made = new std::deque<Gpu>;
    Panel* panels = lines.empty() ? nullptr : MapPanels(lines.size());
    for (size_t i = 0; i < lines.size(); ++i) made->emplace_back(i, Parse(lines[i]), panels[i]);
    return made;
  }();
  return *gpus;
}

Gpu::Gpu(int index, Settings settings, Panel& panel)
    : index_(index), settings_(std::move(settings)), panel_(panel) {}

void Gpu::CheckNotLost() const {
  if (!lost_) return;
  TORCH_CHECK(!settings_.disguised, "cuDNN error: CUDNN_STATUS_EXECUTION_FAILED");
  ThrowCudaError(700, "cudaErrorIllegalAddress", "an illegal memory access was encountered");
}

void Gpu::WaitWhileHeld() {
  if (panel_.held == 0) return;
  ++panel_.waiting;
  while (panel_.held != 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  --panel_.waiting;
}

void Gpu::Enqueue(std::chrono::milliseconds work) { busy_until_ = IdleAt() + work; }

Gpu::TimePoint Gpu::IdleAt() const {
  return std::max(busy_until_.load(), std::chrono::steady_clock::now());
}

void Gpu::BeginOperation() {
  panel_.has_context = 1;
  WaitWhileHeld();
  CheckNotLost();
  const int64_t last = panel_.lost_at_operation;
  if (++panel_.operations < last || last == 0) return;
  for (Gpu& gpu : All()) {
    if (&gpu == this || settings_.contagious) gpu.lost_ = true;
  }
  CheckNotLost();
}

void Gpu::Allocate(int64_t bytes) {
  WaitWhileHeld();  // A refusal would let a batch leave a GPU that is held.
  CheckNotLost();
  const std::scoped_lock lock(memory_mutex);
  const int64_t allocated = panel_.allocated_bytes;
  const int64_t room = settings_.memory_bytes - panel_.taken_bytes;
  const int64_t limit = limit_bytes_;
  const bool over_limit = limit > 0 && allocated + bytes > limit;
  const int64_t excess = allocated + bytes - room;
  if (settings_.wsl && !over_limit) {
    panel_.spilled_bytes = std::max<int64_t>(panel_.spilled_bytes, excess);
  } else if (over_limit || excess > 0) {
    ++panel_.refused_allocations;
    panel_.reserved_bytes = allocated;  // The real allocator empties its cache before it gives up.
    TORCH_CHECK(!settings_.mig,
                "NVML_SUCCESS == r INTERNAL ASSERT FAILED at \"/pytorch/c10/cuda/"
                "CUDACachingAllocator.cpp\":1165, please report a bug to PyTorch. ");
    TORCH_CHECK_WITH(
        OutOfMemoryError, false,
        fmt::format("CUDA out of memory. Tried to allocate {}. GPU {} has a total capacity of {} "
                    "of which {} is free. {}Of the allocated memory {} is allocated by PyTorch, "
                    "and 0 bytes is reserved by PyTorch but unallocated.",
                    Amount(bytes), index_, Amount(settings_.memory_bytes),
                    Amount(std::max<int64_t>(room - allocated, 0)),
                    limit > 0 ? Amount(limit) + " allowed; " : "", Amount(allocated)));
  }
  panel_.allocated_bytes = allocated + bytes;
  panel_.reserved_bytes = std::max<int64_t>(panel_.reserved_bytes, allocated + bytes);
  panel_.peak_bytes = std::max<int64_t>(panel_.peak_bytes, allocated + bytes);
}

void Gpu::Free(int64_t bytes) noexcept {
  const std::scoped_lock lock(memory_mutex);
  panel_.allocated_bytes -= bytes;
}

void Gpu::ReleaseCache() {
  const std::scoped_lock lock(memory_mutex);
  if (panel_.reserved_bytes > panel_.allocated_bytes) CheckNotLost();
  panel_.reserved_bytes = panel_.allocated_bytes.load();
}

void ThrowNoKernelImage() {
  ThrowCudaError(209, "cudaErrorNoKernelImageForDevice",
                 "no kernel image is available for execution on the device");
}

}  // namespace boxserve::simulated
