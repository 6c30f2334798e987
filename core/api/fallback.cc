#include "core/api/fallback.h"

#include <algorithm>
#include <array>

namespace boxserve {
namespace {

struct Rung {
  std::string_view name;
  std::string_view cure;
};

constexpr std::array<Rung, 8> kRungs = {{
    {"device_skipped",
     "Use the CUDA build with a driver for CUDA 12, or take the device out of --device and the "
     "model's YAML."},
    {"operator_on_cpu", "Update the NVIDIA driver, or build boxserve for this GPU's architecture."},
    {"precision_lowered", "Ask for fp32 with --precision or `precision` in the model's YAML."},
    {"plain_attention", "Use a newer GPU, or export the model without fused attention."},
    {"batch_halved", "Lower --max-batch, raise --gpu-memory-limit, or free memory on the GPU."},
    {"out_of_memory",
     "Free memory on the GPU, raise --gpu-memory-limit, or use a smaller model or input size."},
    {"model_moved", "Set `device` in the model's YAML to one that can run it, or export it again."},
    {"device_lost",
     "Restart the server to use the GPU again; if it recurs, look for Xid errors in dmesg."},
}};

}  // namespace

std::string_view Name(FallbackKind kind) { return kRungs.at(static_cast<size_t>(kind)).name; }

std::string_view Cure(FallbackKind kind) { return kRungs.at(static_cast<size_t>(kind)).cure; }

bool AddStep(std::vector<Fallback>& steps, const Fallback& step) {
  const auto same = [&](const Fallback& other) { return other.SameStep(step); };
  if (std::ranges::any_of(steps, same)) return false;
  steps.push_back(step);
  return true;
}

}  // namespace boxserve
