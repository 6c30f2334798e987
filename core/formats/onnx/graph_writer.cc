#include "core/formats/onnx/graph_writer.h"

#include <fmt/ranges.h>

#include "core/base/fault.h"
#include "core/devices/classify_fault.h"
#include "core/network/function_nodes.h"
#include "core/network/graph_nodes.h"

namespace boxserve::onnx {
namespace {

namespace jit = torch::jit;

// A graph that was exported for one size may well run on another, and give wrong boxes.
Tensors CheckInput(const Port& port, const at::Tensor& input) {
  const auto fits = [](int64_t declared, int64_t size) {
    return declared == Port::kFree || declared == size;
  };
  if (port.sizes && !std::ranges::equal(*port.sizes, input.sizes(), fits)) {
    throw BadGraph("it takes [{}], not [{}]", fmt::join(*port.sizes, ", "),
                   fmt::join(input.sizes().vec(), ", "));
  }
  return {input.to(port.type)};
}

Tensors RunKernel(const Node& node, const Operator& op, NodeFunction::Inputs given,
                  c10::Device device, const RunContext& context) {
  if (context.stop.stop_requested()) throw FaultError({FaultKind::kNotDevice, "it was stopped"});
  Tensors inputs(given.begin(), given.end());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].defined()) inputs[i] = Upload(inputs[i], op.ReadsOnHost(i) ? c10::kCPU : device);
  }
  Tensors outputs = op.kernel({node, inputs, device, context.placement});
  if (outputs.size() < node.outputs.size()) throw BadGraph("it has too many outputs");
  outputs.resize(node.outputs.size());
  return outputs;
}

}  // namespace

class GraphWriter::NodeEmitter final : public Emitter {
 public:
  NodeEmitter(GraphWriter& writer, const Node& node, std::span<const Symbol> inputs, Side side)
      : writer_(writer), graph_(*writer.graph_), node_(node), inputs_(inputs), side_(side) {}

  const Node& node() const override { return node_; }

  Value Input(size_t index) override {
    if (!node_.HasInput(index)) throw BadGraph("it lacks input {}", index);
    const Symbol& input = inputs_[index];
    // Shape is on the host, and leaves its input where it is.
    return side_ == Side::kHost && input.value != nullptr ? input.value : writer_.On(side_, input);
  }

  const at::Tensor* Constant(size_t index) const override {
    const bool is_known = node_.HasInput(index) && inputs_[index].constant.defined();
    return is_known ? &inputs_[index].constant : nullptr;
  }

  std::optional<at::ScalarType> TypeOf(size_t index) const override {
    return node_.HasInput(index) ? inputs_[index].type : std::nullopt;
  }

  Value Aten(const char* op, const std::vector<Argument>& arguments) override {
    return Insert(op, Resolve(arguments));
  }

  Value AtenOnList(const char* op, const std::vector<Argument>& before,
                   const std::vector<Argument>& after) override {
    Values items = {Input(0)};
    for (size_t i = 1; i < inputs_.size(); ++i) items.push_back(Input(i));
    Values arguments = Resolve(before);
    // Fusion expects nothing between a list and its use.
    const Values last = Resolve(after);
    arguments.push_back(
        graph_.insertNode(graph_.createList(c10::TensorType::get(), items))->output());
    arguments.insert(arguments.end(), last.begin(), last.end());
    return Insert(op, arguments);
  }

  Values Unpack(Value list) override {
    return graph_.insertNode(graph_.createListUnpack(list, node_.outputs.size()))->outputs().vec();
  }

  bool IsResultOf(Value result, std::string_view op, Value operand) const override {
    return IsOneOf(result->node(), {op}) && result->node()->input(0) == operand;
  }

 private:
  Values Resolve(const std::vector<Argument>& arguments) {
    Values values;
    for (const Argument& one : arguments) {
      values.push_back(one.value != nullptr ? one.value : graph_.insertConstant(one.constant));
    }
    return values;
  }

  Value Insert(const char* op, const Values& arguments) {
    return graph_.insert(c10::Symbol::fromQualString(op),
                         std::vector<jit::NamedValue>(arguments.begin(), arguments.end()));
  }

  GraphWriter& writer_;
  jit::Graph& graph_;
  const Node& node_;
  const std::span<const Symbol> inputs_;
  const Side side_;
};

Symbol GraphWriter::AddInput(const Port& port) {
  Value input = graph_->addInput()->setType(c10::TensorType::get());
  if (device_ == nullptr) device_ = graph_->insert(c10::prim::device, {input});
  const auto check = [port](auto inputs, c10::Device device, const RunContext&) {
    return CheckInput(port, Upload(inputs[0], device));
  };
  return {.value = InsertFunction(*graph_, {check}, std::array{input}, 1, device_)[0],
          .side = Side::kDevice,
          .type = port.type};
}

GraphWriter::Value GraphWriter::ConstantOn(Side side, const at::Tensor& tensor) {
  Value& value = constants_[{tensor.unsafeGetTensorImpl(), side}];
  if (value == nullptr) {
    // At the very start, where every branch can see it.
    jit::Node* constant = graph_->create(c10::prim::Constant)->t_(c10::attr::value, tensor);
    if (side == Side::kHost) KeepOnCpu(constant);
    value = graph_->prependNode(constant)->output()->setType(c10::TensorType::get());
  }
  return value;
}

GraphWriter::Value GraphWriter::On(Side side, const Symbol& symbol) {
  if (symbol.constant.defined()) return ConstantOn(side, symbol.constant);
  if (symbol.value == nullptr || symbol.side == side) return symbol.value;
  const auto move = [](auto inputs, c10::Device device, const RunContext&) {
    return Tensors{Upload(inputs[0], device)};
  };
  return InsertFunction(*graph_, {move}, std::array{symbol.value}, 1,
                        side == Side::kDevice ? device_ : nullptr)[0];
}

Emitter::Values GraphWriter::CallKernel(const Node& node, const Operator& op,
                                        std::span<const Symbol> inputs, Side side) {
  Emitter::Values values;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Symbol& input = inputs[i];
    values.push_back(input.constant.defined()
                         ? ConstantOn(op.ReadsOnHost(i) ? Side::kHost : side, input.constant)
                         : input.value);
  }
  const auto run = [node, &op](auto tensors, c10::Device device, const RunContext& context) {
    try {
      return RunKernel(node, op, tensors, device, context);
    } catch (const Error&) {
      throw;
    } catch (const std::exception& error) {
      Fault fault = ClassifyFault(error);
      if (fault.kind == FaultKind::kNotDevice) {
        fault.reason = fmt::format("in {}, {}", node.Describe(), fault.reason);
      }
      throw FaultError(std::move(fault));
    }
  };
  return InsertFunction(*graph_, {run}, values, node.outputs.size(),
                        side == Side::kDevice ? device_ : nullptr);
}

Emitter::Values GraphWriter::Write(const Node& node, const Operator& op,
                                   std::span<const Symbol> inputs, Side side) {
  Emitter::Values outputs;
  try {
    NodeEmitter emitter(*this, node, inputs, side);
    if (op.lowering != nullptr) outputs = op.lowering(emitter);
  } catch (const std::exception& error) {
    throw BadGraph("in {}, {}", node.Describe(), ClassifyFault(error).reason);
  }
  if (outputs.size() == node.outputs.size()) return outputs;
  if (op.kernel == nullptr) throw BadGraph("its {} has too many outputs", node.Describe());
  return CallKernel(node, op, inputs, side);
}

}  // namespace boxserve::onnx
