#include "tests/support/simulated/arithmetic.h"

#include <ATen/Context.h>
#include <ATen/ops/convolution.h>

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <list>
#include <span>

namespace boxserve::simulated {
namespace {

bool HasTf32(const Gpu& gpu, const at::Tensor& factor) {
  return gpu.settings().capability >= Capability{8, 0} && factor.scalar_type() == at::kFloat;
}

// Keeps 10 of the 23 bits after the point.
at::Tensor ToTf32(const Gpu& gpu, const at::Tensor& factor) {
  constexpr uint32_t kDropped = (1U << 13) - 1;
  const uint32_t half = gpu.settings().tf32_truncates ? 0 : 1U << 12;
  const at::Tensor rounded = factor.clone();
  for (uint32_t& bits : std::span(static_cast<uint32_t*>(rounded.data_ptr()), rounded.numel())) {
    bits = (bits + half) & ~kDropped;
  }
  return rounded;
}

// LibTorch keeps cuDNN's plans for each thread, and drops the least recently used.
void FindPlan(Gpu& gpu, const ConvolutionCall& call, bool channels_last) {
  static const size_t kLimit = [] {
    const char* limit = std::getenv("TORCH_CUDNN_V8_API_LRU_CACHE_LIMIT");
    return limit != nullptr ? std::stoul(limit) : 10'000;
  }();
  thread_local std::list<std::string> plans;
  const std::string key = c10::str(gpu.index(), call.input.sizes(), call.weight.sizes(),
                                   call.stride, call.input.dtype(), channels_last, call.allow_tf32);
  Panel& panel = gpu.panel();
  if (plans.remove(key) == 0) {
    ++panel.plans_built;
    if (call.benchmark) ++panel.plans_benchmarked;
  }
  plans.push_front(key);
  if (plans.size() > kLimit) plans.pop_back();
  panel.plan_cache_limit = static_cast<int64_t>(kLimit);
}

}  // namespace

at::Tensor Convolve(Gpu& gpu, const ConvolutionCall& call) {
  const Gpu::Settings& settings = gpu.settings();
  TORCH_CHECK(!settings.broken_cudnn, "cuDNN error: CUDNN_STATUS_NOT_SUPPORTED_ARCH_MISMATCH");
  const auto is_channels_last = [](const at::Tensor& tensor) {
    return tensor.suggest_memory_format() == at::MemoryFormat::ChannelsLast;
  };
  const bool channels_last = is_channels_last(call.input) || is_channels_last(call.weight);
  const bool tf32 = call.allow_tf32 && HasTf32(gpu, call.input);
  FindPlan(gpu, call, channels_last);
  Panel& panel = gpu.panel();
  ++(channels_last ? panel.channels_last_convolutions : panel.channels_first_convolutions);
  panel.tf32_convolutions += tf32 ? 1 : 0;
  panel.batch_sizes |= int64_t{1} << std::min<int64_t>(call.input.size(0), 62);
  gpu.Enqueue(settings.convolution_time);

  // It sums in fp32 and rounds once, and never in the CPU's order: here the channels go backwards.
  const bool reverses = call.groups == 1 && !call.transposed;
  const auto factor = [&](const at::Tensor& tensor) {
    const at::Tensor wide = tf32 ? ToTf32(gpu, tensor) : tensor.to(at::kFloat);
    return reverses ? wide.flip(1) : wide;
  };
  const at::Tensor output = at::convolution(
      factor(call.input), factor(call.weight),
      call.bias.defined() ? call.bias.to(at::kFloat) : call.bias, call.stride, call.padding,
      call.dilation, call.transposed, call.output_padding, call.groups);
  if (settings.fp16_nan && call.input.scalar_type() == at::kHalf) {
    output.fill_(std::numeric_limits<float>::quiet_NaN());
  }
  if (settings.mixes_batches && output.size(0) > 2) output[2].copy_(output[1]);
  const bool flat = output.dim() != 4 || !channels_last;
  return output.to(call.input.scalar_type())
      .contiguous(flat ? at::MemoryFormat::Contiguous : at::MemoryFormat::ChannelsLast);
}

void RoundFactors(const Gpu& gpu, std::string_view op, torch::jit::Stack& arguments) {
  const bool adds = op == "aten::addmm" || op == "aten::baddbmm";
  const bool multiplies = adds || op == "aten::mm" || op == "aten::bmm";
  if (!multiplies || !at::globalContext().allowTF32CuBLAS()) return;
  for (c10::IValue& factor : std::span(arguments).subspan(adds ? 1 : 0, 2)) {
    if (HasTf32(gpu, factor.toTensor())) factor = ToTf32(gpu, factor.toTensor());
  }
}

void SpoilIfWrong(const Gpu& gpu, std::string_view op, torch::jit::Stack& results) {
  if (gpu.settings().wrong.contains(op)) results.front().toTensor().mul_(0.9);
  if (gpu.settings().misindexed.contains(op)) {
    const at::Tensor& result = results.front().toTensor();
    result.copy_(result.roll(1, -1));
  }
}

}  // namespace boxserve::simulated
