#include "core/network/fused_nodes.h"

#include <ATen/Parallel.h>
#include <torch/csrc/jit/ir/constants.h>

#include "core/network/graph_nodes.h"
#include "core/network/interpreter.h"

namespace boxserve::fusion {
namespace {

namespace aten = c10::aten;
namespace prim = c10::prim;
using torch::jit::Node;
using torch::jit::toIValue;
using torch::jit::Value;

constexpr const char* kHolderClass = "__torch__.boxserve.Fused";

struct BodyHolder : torch::CustomClassHolder {
  explicit BodyHolder(Body body) : body(std::move(body)) {}
  Body body;
};

// The interpreter shares one function among all nodes of an operator, so a node's body has to be an
// argument, and an object is the only kind of constant that can carry it.
Node* CreateConstant(torch::jit::Graph& graph, Body body) {
  const auto type = c10::ClassType::create(kHolderClass, {});
  type->addAttribute("body", c10::CapsuleType::get());
  const auto object = c10::ivalue::Object::create(c10::StrongTypePtr(nullptr, type), 1);
  object->setSlot(0, c10::IValue::make_capsule(c10::make_intrusive<BodyHolder>(std::move(body))));
  Node* constant = graph.create(prim::Constant)->ival_(c10::attr::value, object);
  constant->output()->setType(type);
  return constant;
}

const Body& BodyIn(const c10::IValue& object) {
  return static_cast<const BodyHolder&>(*object.toObjectRef().getSlot(0).toCapsule()).body;
}

class TorchThreads final : public kernels::Threads {
 public:
  int thread_count() const override { return at::get_num_threads(); }
  void ParallelFor(int64_t count, int64_t grain, const Range& body) override {
    at::parallel_for(0, count, grain, body);
  }
};

void RunFused(torch::jit::Stack& stack) {
  std::vector<at::Tensor> inputs = torch::jit::pop(stack).toTensorVector();
  const c10::IValue holder = torch::jit::pop(stack);
  std::vector<conv::FeatureMap> maps;
  for (at::Tensor& input : inputs) {
    TORCH_CHECK(input.dim() == 4 && input.is_cpu() && input.scalar_type() == at::kFloat,
                "a fused layer takes fp32 [N, C, H, W] on the CPU, and got ", input.toString(),
                input.sizes());
    input = input.contiguous(at::MemoryFormat::ChannelsLast);
    const auto size = [&](int axis) { return static_cast<int>(input.size(axis)); };
    maps.push_back({input.data_ptr<float>(), {size(0), size(2), size(3)}, size(1), size(1)});
  }
  TorchThreads threads;
  InRunContext([&](const RunContext& context) {
    torch::jit::push(stack, BodyIn(holder).run(maps, threads, context));
  });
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

at::ArrayRef<Value*> InsertFused(Node* before, at::ArrayRef<Value*> inputs, size_t outputs,
                                 Body body) {
  static const c10::Symbol kFused =
      DefineOperator("boxserve::fused(Any body, Tensor[] inputs) -> Tensor[]", RunFused);
  torch::jit::Graph& graph = *before->owningGraph();
  Node* list = graph.createList(c10::TensorType::get(), inputs)->insertBefore(before);
  Node* constant = CreateConstant(graph, std::move(body))->insertBefore(before);
  Node* fused = graph.create(kFused, {constant->output(), list->output()})->insertBefore(before);
  fused->output()->setType(c10::ListType::ofTensors());
  return graph.createListUnpack(fused->output(), outputs)->insertBefore(before)->outputs();
}

int64_t PackedBytes(const Node* node) {
  if (node->kind() != prim::Constant) return 0;
  const auto type = node->output()->type()->cast<c10::ClassType>();
  if (!type || type->name()->qualifiedName() != kHolderClass) return 0;
  return BodyIn(node->ival(c10::attr::value)).packed_bytes;
}

}  // namespace boxserve::fusion
