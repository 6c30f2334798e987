#include "core/serving/device_set.h"

#include <ATen/Context.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "core/api/device_names.h"
#include "core/base/log.h"
#include "core/base/text.h"
#include "core/devices/classify_fault.h"

namespace boxserve {
namespace {

DeviceInfo DescribeCpu(int cores) {
  std::string model = "CPU";
  std::ifstream cpuinfo("/proc/cpuinfo");
  for (std::string line; std::getline(cpuinfo, line);) {
    if (!line.starts_with("model name") || line.find(": ") == std::string::npos) continue;
    model = line.substr(line.find(": ") + 2);
    break;
  }
  DeviceInfo info = {.name = "cpu",
                     .description = fmt::format("{}, {} threads", model, cores),
                     .memory_bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE),
                     .precisions = {Precision::kFp32}};
  for (const std::string_view op : ops::kOpNames) info.operators.push_back({std::string(op)});
  return info;
}

Fallback SkipStep(const DeviceInfo& device) {
  return {.kind = FallbackKind::kDeviceSkipped, .device = device.name, .reason = device.reason};
}

bool AnyAsksFor(const std::vector<std::string>& asked, std::string_view gpu) {
  return std::ranges::any_of(asked, [&](const auto& name) { return AsksForGpu(name, gpu); });
}

}  // namespace

DeviceSet::DeviceSet(const DeviceOptions& options, const FallbackPolicy& policy, int cores)
    : options_(options), policy_(policy), cpu_(DescribeCpu(cores)) {
  for (const std::string& name : options.devices) {
    if (IsDeviceName(name)) continue;
    throw Error(Code::kInvalidArgument, "--device takes {}, not {}.", kDeviceNames, Quoted(name));
  }
  // With the CPU alone the driver is never even loaded, so the GPU stays wholly someone else's.
  const auto is_cpu = [](const std::string& name) { return name == "cpu"; };
  if (!std::ranges::all_of(options.devices, is_cpu)) FindGpus();

  for (const auto& gpu : gpus_) {
    try {
      Run(*gpu, Gpu::Queue::kCompute, {}, [](const std::stop_token&) {});
      log::Info("Using {}: {}", gpu->name(), gpu->Info().description);
    } catch (const FaultError& error) {
      // If it is only full, the first model to be placed on it will try again.
      log::Warning("Cannot test {} yet: {}", gpu->name(), error.what());
    }
  }
}

void DeviceSet::FindGpus() {
  // TF32 keeps ten bits of each factor, so whoever asks for fp32 must not get it. These flags are
  // the whole process's; SetPrecision allows it to the convolutions of one model.
  at::globalContext().setAllowTF32CuDNN(false);
  at::globalContext().setAllowTF32CuBLAS(false);

  AcceleratorScan scan = FindAccelerators();
  std::vector<std::string> present;
  for (auto& accelerator : scan.found) {
    DeviceInfo info = accelerator->Describe();
    present.push_back(info.name);
    if (!AnyAsksFor(options_.devices, info.name)) continue;
    if (info.state == DeviceState::kReady) {
      gpus_.push_back(std::make_unique<Gpu>(std::move(accelerator), options_, policy_));
    } else {
      Skip(std::move(info));
    }
  }

  for (const std::string& asked : options_.devices) {
    const auto matches = [&](const std::string& name) { return AsksForGpu(asked, name); };
    if (asked == "cpu" || std::ranges::any_of(present, matches)) continue;
    if (asked == "auto" && !scan.gpu_unusable) {
      log::Info("Using the CPU: {}", scan.why_none);
      continue;
    }
    Skip({.name = asked == "auto" ? "cuda" : asked,
          .reason =
              present.empty() ? scan.why_none : "there is no such GPU, only " + ListSome(present)});
  }
}

void DeviceSet::Skip(DeviceInfo device) {
  device.state = DeviceState::kSkipped;
  policy_.Take("", SkipStep(device));
  skipped_.push_back(std::move(device));
}

std::vector<DeviceInfo> DeviceSet::Describe() const {
  std::vector<DeviceInfo> devices;
  devices.reserve(gpus_.size() + skipped_.size() + 1);
  for (const auto& gpu : gpus_) devices.push_back(gpu->Info());
  devices.insert(devices.end(), skipped_.begin(), skipped_.end());
  devices.push_back(cpu_);
  return devices;
}

DeviceSet::Selection DeviceSet::Match(const std::vector<std::string>& asked) const {
  Selection selection;
  for (int i = 0; i < std::ssize(gpus_); ++i) {
    if (AnyAsksFor(asked, gpus_[i]->name())) selection.gpus.push_back(i);
  }
  for (const DeviceInfo& device : skipped_) {
    if (AnyAsksFor(asked, device.name)) selection.skipped.push_back(SkipStep(device));
  }
  selection.cpu = selection.gpus.empty() || std::ranges::count(asked, "cpu") > 0;
  return selection;
}

DeviceSet::Selection DeviceSet::Select(const std::string& model,
                                       const std::optional<std::vector<std::string>>& asked) const {
  if (!asked || *asked == std::vector<std::string>{"auto"}) return Match(options_.devices);

  Selection selection = Match(*asked);
  for (const std::string& name : *asked) {
    const Selection own = Match({name});
    if (name == "cpu" || name == "auto" || !own.gpus.empty() || !own.skipped.empty()) continue;
    selection.skipped.push_back(SkipStep(
        {.name = name, .reason = "the model's YAML asks for it, but the server is not using it"}));
    policy_.Take(model, selection.skipped.back());
  }
  // A GPU that is in use is a smaller step from the absent one than the CPU is.
  if (selection.gpus.empty() && std::ranges::count(*asked, "cpu") == 0) {
    const Selection others = Match(options_.devices);
    selection.gpus = others.gpus;
    selection.cpu = others.cpu;
  }
  return selection;
}

DeviceSet::~DeviceSet() {
  for (std::unique_ptr<Gpu>& gpu : gpus_) {
    // Its thread cannot be joined, and would use it if it ever came back.
    // NOLINTNEXTLINE(bugprone-unused-return-value)
    if (gpu->HoldsThread()) static_cast<void>(gpu.release());
  }
}

void DeviceSet::Run(Gpu& gpu, Gpu::Queue queue, const std::stop_token& stop, Gpu::Work work) const {
  try {
    gpu.Run(queue, stop, std::move(work));
  } catch (const Error&) {
    throw;
  } catch (const std::exception& error) {
    throw FaultError(Diagnose(gpu, error));
  }
}

Fault DeviceSet::Diagnose(Gpu& gpu, const std::exception& error) const {
  Fault fault = ClassifyFault(error);
  // Errors are asynchronous, so a sticky one often shows first as a failure in cuDNN or cuBLAS.
  if (gpu.IsPoisoned()) fault.kind = FaultKind::kSticky;
  if (fault.kind != FaultKind::kSticky) return fault;

  gpu.Retire(fault.reason);
  for (const auto& other : gpus_) {
    if (!other->lost() && other->IsPoisoned()) {
      other->Retire(fmt::format("a fault on {} poisoned it: {}", gpu.name(), fault.reason));
    }
  }
  return fault;
}

}  // namespace boxserve
