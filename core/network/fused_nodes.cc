#include "core/network/fused_nodes.h"

#include <ATen/Parallel.h>
#include <torch/csrc/jit/ir/constants.h>

#include "core/network/function_nodes.h"

namespace boxserve::fusion {
namespace {

namespace aten = c10::aten;
using torch::jit::Node;
using torch::jit::toIValue;
using torch::jit::Value;

class TorchThreads final : public kernels::Threads {
 public:
  int thread_count() const override { return at::get_num_threads(); }
  void ParallelFor(int64_t count, int64_t grain, const Range& body) override {
    at::parallel_for(0, count, grain, body);
  }
};

std::vector<at::Tensor> RunFused(const Body& body, NodeFunction::Inputs inputs,
                                 const RunContext& context) {
  std::vector<at::Tensor> dense;
  std::vector<conv::FeatureMap> maps;
  for (const at::Tensor& input : inputs) {
    TORCH_CHECK(input.dim() == 4 && input.is_cpu() && input.scalar_type() == at::kFloat,
                "a fused layer takes fp32 [N, C, H, W] on the CPU, and got ", input.toString(),
                input.sizes());
    dense.push_back(input.contiguous(at::MemoryFormat::ChannelsLast));
    const auto size = [&](int axis) { return static_cast<int>(input.size(axis)); };
    maps.push_back({dense.back().data_ptr<float>(), {size(0), size(2), size(3)}, size(1), size(1)});
  }
  TorchThreads threads;
  return body.run(maps, threads, context);
}

}  // namespace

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
  const auto is_floats = [](const c10::IValue& value, int dimensions) {
    return value.isTensor() && value.toTensor().dim() == dimensions && value.toTensor().is_cpu() &&
           value.toTensor().scalar_type() == at::kFloat && !value.toTensor().is_mkldnn();
  };
  const c10::IValue weight = Constant(node, 1);
  const c10::IValue bias = Constant(node, 2);
  const c10::IValue groups = Constant(node, traced ? 8 : 6);
  const bool has_bias = !node->input(2)->mustBeNone();
  if (!is_floats(weight, 4) || (has_bias && !is_floats(bias, 1)) || !groups.isInt()) return {};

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

std::shared_ptr<const conv::Convolution> ConvolutionNode::Pack() const {
  return std::make_shared<conv::Convolution>(
      shape, weight.contiguous().const_data_ptr<float>(),
      bias.defined() ? bias.contiguous().const_data_ptr<float>() : nullptr,
      conv::Convolution::Choose(shape));
}

std::optional<conv::Activation> ReadActivation(const Node* node) {
  if (node->kind() == aten::relu || node->kind() == aten::relu_) return conv::Activation::kRelu;
  if (node->kind() == aten::silu || node->kind() == aten::silu_) return conv::Activation::kSilu;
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
