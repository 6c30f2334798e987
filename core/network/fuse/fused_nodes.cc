#include "core/network/fuse/fused_nodes.h"

#include <ATen/Parallel.h>
#include <torch/csrc/jit/ir/constants.h>

#include "core/network/function_nodes.h"

namespace boxserve::fusion {
namespace {

namespace aten = c10::aten;
using torch::jit::Node;
using torch::jit::toIValue;
using torch::jit::Value;

bool IsFloats(const c10::IValue& value, int dimensions) {
  return value.isTensor() && value.toTensor().dim() == dimensions && value.toTensor().is_cpu() &&
         value.toTensor().scalar_type() == at::kFloat && !value.toTensor().is_mkldnn();
}

bool IsNumber(const c10::IValue& value, double expected) {
  return value.isScalar() && std::abs(value.toScalar().toDouble() - expected) < 1e-8;
}

std::vector<at::Tensor> RunFused(const Body& body, NodeFunction::Inputs inputs,
                                 const RunContext& context) {
  std::vector<at::Tensor> dense;
  std::vector<conv::FeatureMap> maps;
  for (const at::Tensor& input : inputs) {
    TORCH_CHECK(input.dim() == 4 && input.is_cpu() && input.scalar_type() == at::kFloat,
                "a fused layer takes fp32 [N, C, H, W] on the CPU, and got ", input.toString(),
                input.sizes());
    maps.push_back(MapOf(dense.emplace_back(input.contiguous(at::MemoryFormat::ChannelsLast))));
  }
  TorchThreads threads;
  return body.run(maps, threads, context);
}

}  // namespace

conv::FeatureMap MapOf(const at::Tensor& tensor) {
  const auto size = [&](int axis) { return static_cast<int>(tensor.size(axis)); };
  return {tensor.data_ptr<float>(), {size(0), size(2), size(3)}, size(1), size(1)};
}

int TorchThreads::thread_count() const { return at::get_num_threads(); }

void TorchThreads::ParallelFor(int64_t count, int64_t grain, const Range& body) {
  at::parallel_for(0, count, grain, body);
}

c10::IValue Constant(const Node* node, size_t input) {
  if (input >= node->inputs().size()) return {};
  return toIValue(node->input(input)).value_or(c10::IValue());
}

bool IsFalse(const c10::IValue& value) { return value.isBool() && !value.toBool(); }

bool ReadAxes(const c10::IValue& list, int conv::Axis::* field, conv::Window& window) {
  if (!list.isIntList()) return false;
  const std::vector<int64_t> values = list.toIntVector();
  if (values.empty() || values.size() > 2) return false;
  window.y.*field = static_cast<int>(values.front());
  window.x.*field = static_cast<int>(values.back());
  return true;
}

std::optional<ConvolutionNode> ConvolutionNode::Read(Node* node) {
  const bool traced = node->kind() == aten::_convolution;
  if (traced ? !IsFalse(Constant(node, 6)) : node->kind() != aten::conv2d) return {};
  const c10::IValue weight = Constant(node, 1);
  const c10::IValue bias = Constant(node, 2);
  const c10::IValue groups = Constant(node, traced ? 8 : 6);
  const bool has_bias = !node->input(2)->mustBeNone();
  if (!IsFloats(weight, 4) || (has_bias && !IsFloats(bias, 1)) || !groups.isInt()) return {};

  ConvolutionNode result = {.weight = weight.toTensor()};
  const auto size = [&](int axis) { return static_cast<int>(result.weight.size(axis)); };
  conv::ConvolutionShape& shape = result.shape;
  shape.groups = static_cast<int>(groups.toInt());
  shape.out_channels = size(0);
  shape.in_channels = size(1) * shape.groups;
  shape.window = {{size(2)}, {size(3)}};
  if (has_bias) result.bias = bias.toTensor();
  if ((has_bias && result.bias.numel() != shape.out_channels) ||
      !ReadAxes(Constant(node, 3), &conv::Axis::stride, shape.window) ||
      !ReadAxes(Constant(node, 4), &conv::Axis::padding, shape.window) ||
      !ReadAxes(Constant(node, 5), &conv::Axis::dilation, shape.window) ||
      !conv::Convolution::Supports(shape)) {
    return {};
  }
  return result;
}

std::optional<ConvolutionNode> ConvolutionNode::ReadLinear(Node* node) {
  const bool is_linear = node->kind() == aten::linear;
  if ((!is_linear && node->kind() != aten::matmul) || !IsFloats(Constant(node, 1), 2)) return {};
  const at::Tensor matrix = Constant(node, 1).toTensor();
  ConvolutionNode result = {.weight = is_linear ? matrix : matrix.t()};
  result.shape = {.in_channels = static_cast<int>(result.weight.size(1)),
                  .out_channels = static_cast<int>(result.weight.size(0))};
  if (is_linear && !node->input(2)->mustBeNone()) {
    if (!IsFloats(Constant(node, 2), 1)) return {};
    result.bias = Constant(node, 2).toTensor();
    if (result.bias.numel() != result.shape.out_channels) return {};
  }
  // A single output is box arithmetic, such as the mean of a distribution.
  const bool is_layer = conv::Convolution::Supports(result.shape) && result.shape.out_channels > 1;
  return is_layer ? std::optional(result) : std::nullopt;
}

std::optional<conv::Activation> ReadActivation(const Node* node) {
  using enum conv::Activation;
  if (!node->kind().is_aten()) return {};
  std::string_view name = node->kind().toUnqualString();
  if (name.ends_with('_')) name.remove_suffix(1);
  if (name == "relu") return kRelu;
  if (name == "silu") return kSilu;
  if (name == "sigmoid") return kSigmoid;
  if (name == "hardswish") return kHardSwish;
  if (name == "leaky_relu" && IsNumber(Constant(node, 1), 0.1)) return kLeakyRelu;
  const bool clips_to_six = IsNumber(Constant(node, 1), 0) && IsNumber(Constant(node, 2), 6);
  if (name == "relu6" || (name == "hardtanh" && clips_to_six)) return kRelu6;
  return {};
}

std::vector<Value*> InsertFused(Node* before, std::span<Value* const> inputs, size_t outputs,
                                Body body) {
  const int64_t bytes = body.packed_bytes;
  const auto run = [body = std::move(body)](auto tensors, c10::Device, const RunContext& context) {
    return RunFused(body, tensors, context);
  };
  const torch::jit::WithInsertPoint here(before);
  return InsertFunction(*before->owningGraph(), {run, bytes}, inputs, outputs);
}

}  // namespace boxserve::fusion
