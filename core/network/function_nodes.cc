#include "core/network/function_nodes.h"

#include "core/base/error.h"
#include "core/devices/classify_fault.h"
#include "core/network/graph_nodes.h"
#include "core/network/interpreter.h"

namespace boxserve {
namespace {

namespace jit = torch::jit;

constexpr const char* kHolderClass = "__torch__.boxserve.Function";

struct FunctionHolder : torch::CustomClassHolder {
  explicit FunctionHolder(NodeFunction function) : function(std::move(function)) {}
  NodeFunction function;
};

// The interpreter shares one function among all nodes of an operator, so a node's own has to be an
// argument, and an object is the only kind of constant that can carry it.
jit::Value* InsertHolder(jit::Graph& graph, NodeFunction function) {
  static const c10::ClassTypePtr kType = [] {
    auto type = c10::ClassType::create(kHolderClass, {});
    type->addAttribute("function", c10::CapsuleType::get());
    return type;
  }();
  const auto object = c10::ivalue::Object::create(c10::StrongTypePtr(nullptr, kType), 1);
  object->setSlot(
      0, c10::IValue::make_capsule(c10::make_intrusive<FunctionHolder>(std::move(function))));
  jit::Node* constant = graph.create(c10::prim::Constant)->ival_(c10::attr::value, object);
  return graph.insertNode(constant)->output()->setType(kType);
}

const NodeFunction& FunctionIn(const c10::IValue& object) {
  return static_cast<const FunctionHolder&>(*object.toObjectRef().getSlot(0).toCapsule()).function;
}

void RunFunction(jit::Stack& stack) {
  const c10::Device device = jit::pop(stack).toOptional<c10::Device>().value_or(c10::kCPU);
  const c10::IValue list = jit::pop(stack);
  const c10::IValue holder = jit::pop(stack);
  std::vector<at::Tensor> inputs;
  for (const c10::IValue& input : list.toListRef()) {
    inputs.push_back(input.isNone() ? at::Tensor() : input.toTensor());
  }
  InRunContext([&](const RunContext& context) {
    try {
      jit::push(stack, FunctionIn(holder).run(inputs, device, context));
    } catch (const Error&) {
      throw;
    } catch (const std::exception& error) {
      throw FaultError(ClassifyFault(error));
    }
  });
}

}  // namespace

std::vector<jit::Value*> InsertFunction(jit::Graph& graph, NodeFunction function,
                                        std::span<jit::Value* const> inputs, size_t outputs,
                                        jit::Value* device) {
  static const c10::Symbol kCall = DefineOperator(
      "boxserve::call(Any function, Tensor?[] inputs, Device? device) -> Tensor[]", RunFunction);
  const auto or_none = [&](jit::Value* value) {
    return value != nullptr ? value : graph.insertConstant(c10::IValue());
  };
  std::vector<jit::Value*> items;
  std::ranges::transform(inputs, std::back_inserter(items), or_none);
  jit::Value* list =
      graph.insertNode(graph.createList(c10::OptionalType::ofTensor(), items))->output();
  jit::Node* call = graph.insertNode(
      graph.create(kCall, {InsertHolder(graph, std::move(function)), list, or_none(device)}));
  call->output()->setType(c10::ListType::ofTensors());
  return graph.insertNode(graph.createListUnpack(call->output(), outputs))->outputs().vec();
}

int64_t HeldBytes(const jit::Node* node) {
  if (node->kind() != c10::prim::Constant) return 0;
  const auto type = node->output()->type()->cast<c10::ClassType>();
  if (!type || type->name()->qualifiedName() != kHolderClass) return 0;
  return FunctionIn(node->ival(c10::attr::value)).held_bytes;
}

}  // namespace boxserve
