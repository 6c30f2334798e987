#include "core/network/network.h"

#include <c10/core/InferenceMode.h>
#include <torch/csrc/jit/api/module.h>

#include <unordered_set>

#include "core/network/function_nodes.h"
#include "core/network/graph_nodes.h"
#include "core/network/interpreter.h"
#include "core/network/memory_cap.h"
#include "core/network/rewrites.h"

namespace boxserve {
namespace {

namespace jit = torch::jit;

// A loop in a model may never end, and only the model's own thread can leave it.
GraphPtr WithStopChecks(const GraphPtr& original) {
  static const c10::Symbol kCheck = DefineOperator("boxserve::check_stop() -> ()", [](jit::Stack&) {
    InRunContext([](const RunContext& context) {
      if (!context.stop.stop_requested()) return;
      throw FaultError({FaultKind::kNotDevice, "it was stopped in the middle of a loop"});
    });
  });
  GraphPtr graph = original->copy();
  for (jit::Node* node : AllNodes(graph->block())) {
    if (node->kind() == c10::prim::Loop) node->blocks()[0]->prependNode(graph->create(kCheck, 0));
  }
  return graph;
}

// A convolutional detector needs about 20 times its input at once, and a large transformer 200.
int64_t MostBytesFor(const jit::Stack& arguments) {
  int64_t bytes = int64_t{1} << 30;
  for (const c10::IValue& argument : arguments) {
    if (argument.isTensor()) bytes += 256 * static_cast<int64_t>(argument.toTensor().nbytes());
  }
  return bytes;
}

}  // namespace

struct Network::State {
  State(const jit::Module& module, GraphPtr graph, const c10::Device& device, Memory memory)
      : module(module.deepcopy(device)),
        graph(std::move(graph)),
        device(device),
        memory(memory),
        schema(module.get_method("forward").function().getSchema()),
        code(WithStopChecks(this->graph), "forward") {
    // Freezing turns whatever forward only reads into constants, so what it leaves is state.
    if (!module.hasattr("training")) return;
    for (const at::Tensor& weight : this->module.parameters()) shared.emplace(weight, weight);
  }

  // Scripted models assign to their attributes as they run, and traced ones may change a buffer in
  // place. So each run has a copy of everything but the weights.
  jit::Module Run(jit::Stack& stack, const RunContext& context) const {
    std::optional<MemoryCap> cap;
    if (memory == Memory::kCapped) cap.emplace(MostBytesFor(stack));
    c10::IValue::HashIdentityIValueMap copies = shared;
    const jit::Module own = c10::IValue(module._ivalue()).deepcopy(copies).toObject();
    stack.insert(stack.begin(), own._ivalue());
    schema.checkAndNormalizeInputs(stack);
    Interpret(code, stack, context);
    return own;
  }

  const jit::Module module;
  const GraphPtr graph;
  const c10::Device device;
  const Memory memory;
  const c10::FunctionSchema schema;
  const jit::Code code;
  c10::IValue::HashIdentityIValueMap shared;
};

Network::Network(const jit::Module& module, GraphPtr graph, const c10::Device& device,
                 Memory memory)
    : state_(std::make_unique<State>(module, std::move(graph), device, memory)) {}

Network::~Network() = default;

std::shared_ptr<const Network> Network::Rewritten(const Rewrite& rewrite) const {
  const c10::InferenceMode no_gradients;
  GraphPtr graph = state_->graph->copy();
  rewrite(graph);
  return std::make_shared<const Network>(state_->module, std::move(graph), state_->device,
                                         state_->memory);
}

std::shared_ptr<const Network> Network::MovedTo(const c10::Device& device) const {
  const c10::InferenceMode no_gradients;
  GraphPtr graph = state_->graph->copy();
  MoveConstants(graph, device);
  return std::make_shared<const Network>(state_->module, std::move(graph), device, state_->memory);
}

c10::IValue Network::Forward(std::vector<c10::IValue> arguments, const RunContext& context) const {
  const c10::InferenceMode no_gradients;
  state_->Run(arguments, context);
  return std::move(arguments.front());
}

c10::IValue Network::ForwardKeepingState(std::vector<c10::IValue> arguments,
                                         const RunContext& context, jit::Module& state) const {
  // Not inference mode, whose tensors could not be frozen or changed afterwards.
  const c10::AutoGradMode no_gradients(false);
  state = state_->Run(arguments, context);
  return std::move(arguments.front());
}

std::vector<c10::IValue> Evaluate(const GraphPtr& graph, const RunContext& context) {
  jit::Stack results;
  Interpret(jit::Code(graph, "constants"), results, context);
  return results;
}

int64_t Network::MemoryBytes() const {
  // The graph, its compiled form and the source that its error messages quote.
  constexpr int64_t kBytesForEachNode = 4 << 10;
  // A TorchScript module keeps the code of every layer that it was built from, even once frozen.
  constexpr int64_t kBytesForEachFunction = 44 << 10;
  int64_t bytes = kBytesForEachFunction *
                  std::ssize(state_->module._ivalue()->compilation_unit()->get_functions());
  std::unordered_set<const void*> seen;
  const auto count = [&](const at::Tensor& tensor) {
    if (!tensor.has_storage() || !seen.insert(tensor.storage().data()).second) return;
    bytes += static_cast<int64_t>(tensor.storage().nbytes());
  };
  for (const c10::IValue& attribute : state_->module.attributes()) {
    if (attribute.isTensor()) count(attribute.toTensor());
  }
  for (const jit::Node* node : AllNodes(state_->graph->block())) {
    if (IsTensorConstant(node)) count(node->t(c10::attr::value));
    bytes += kBytesForEachNode + HeldBytes(node);
  }
  return bytes;
}

}  // namespace boxserve
