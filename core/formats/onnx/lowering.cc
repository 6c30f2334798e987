#include "core/formats/onnx/lowering.h"

#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "core/base/fault.h"
#include "core/base/text.h"
#include "core/formats/onnx/graph_writer.h"
#include "core/network/fuse/layer_packer.h"

namespace boxserve::onnx {
namespace {

namespace jit = torch::jit;

bool ReadsOnlyShape(const Node& node) { return node.op == "Shape" || node.op == "Size"; }

// The names of one graph or branch.
struct Scope {
  const Symbol& Find(const std::string& name) const {
    const auto found = symbols.find(name);
    if (found != symbols.end()) return found->second;
    if (outer == nullptr) throw BadGraph("it reads {}, which nothing defines", Quoted(name));
    return outer->Find(name);
  }

  const Scope* outer = nullptr;
  std::unordered_map<std::string, Symbol> symbols;
};

Symbol ConstantSymbol(at::Tensor tensor) {
  const at::ScalarType type = tensor.scalar_type();
  return {.constant = std::move(tensor), .type = type};
}

std::optional<double> ScalarIn(std::span<const Symbol> inputs, size_t index) {
  if (index >= inputs.size() || !inputs[index].constant.defined()) return std::nullopt;
  const at::Tensor& value = inputs[index].constant;
  if (value.numel() != 1 || !value.is_floating_point()) return std::nullopt;
  return value.item<double>();
}

void NoteInt8Layer(const Node& node, at::Tensor weights, GraphFacts& facts) {
  const bool is_linear = (node.op == "MatMul" || node.op == "Gemm") && weights.dim() == 2;
  if (!is_linear && (node.op != "Conv" || weights.dim() != 4)) return;
  if (is_linear && !node.Flag("transB")) weights = weights.t();
  const auto for_each_channel = [&](float value) { return std::vector(weights.size(1), value); };
  facts.int8_layers.push_back({fusion::KeyOf(weights.to(at::kFloat)),
                               for_each_channel(node.input_range->first),
                               for_each_channel(node.input_range->second)});
}

void NoteFacts(const Node& node, std::span<const Symbol> inputs, GraphFacts& facts) {
  if (node.input_range && inputs.size() > 1 && inputs[1].constant.defined()) {
    NoteInt8Layer(node, inputs[1].constant, facts);
  }
  const bool suppresses = node.op == "NonMaxSuppression";
  facts.calls_top_k |= node.op == "TopK";
  facts.calls_roi_align |= node.op == "RoiAlign";
  facts.calls_nms |= suppresses;
  if (suppresses) facts.nms_iou = ScalarIn(inputs, 3);
  if (suppresses || node.op == "Greater") {
    if (const auto threshold = ScalarIn(inputs, suppresses ? 4 : 1)) {
      facts.score_threshold = threshold;
    }
  }
}

std::optional<at::ScalarType> TypeOfFirstOutput(const Node& node, const Operator& op,
                                                std::span<const Symbol> inputs) {
  if (node.op == "Cast") return WidenedType(node.Get<int64_t>("to"));
  return op.changes_type || inputs.empty() ? std::nullopt : inputs[0].type;
}

class Lowerer {
 public:
  Lowerer(const RunContext& context, GraphFacts& facts) : context_(context), facts_(facts) {}

  GraphPtr Run(const Graph& source) {
    if (source.outputs.empty()) throw BadGraph("it has no output");
    FindWantedOnHost(source);
    jit::Graph& graph = *writer_.graph();
    graph.addInput("self")->setType(c10::AnyType::get());
    Scope scope;
    for (const Port& input : source.inputs) scope.symbols[input.name] = writer_.AddInput(input);
    std::vector<jit::Value*> outputs;
    for (const Symbol& output : WriteGraph(source, scope)) {
      outputs.push_back(writer_.On(Side::kDevice, output));
    }
    graph.registerOutput(
        outputs.size() == 1 ? outputs[0] : graph.insertNode(graph.createTuple(outputs))->output());
    return writer_.graph();
  }

 private:
  bool IsWantedOnHost(const Node& node) const {
    return std::ranges::any_of(node.outputs,
                               [&](const std::string& name) { return on_host_.contains(name); });
  }

  // The values that some operator reads on the CPU, and all that they are made from.
  void FindWantedOnHost(const Graph& graph) {
    for (const Node& node : graph.nodes | std::views::reverse) {
      const bool wanted = IsWantedOnHost(node) && !ReadsOnlyShape(node);
      for (const Graph* branch : node.Branches()) {
        if (wanted) on_host_.insert(branch->outputs.begin(), branch->outputs.end());
        FindWantedOnHost(*branch);
      }
      const Operator& op = *FindOperator(node.op);
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        if (node.HasInput(i) && (wanted || op.ReadsOnHost(i))) on_host_.insert(node.inputs[i]);
      }
    }
  }

  std::vector<Symbol> WriteGraph(const Graph& graph, Scope& scope) {
    for (const auto& [name, tensor] : graph.constants) scope.symbols[name] = ConstantSymbol(tensor);
    for (const Node& node : graph.nodes) {
      if (context_.stop.stop_requested()) throw BadGraph("loading it was stopped");
      std::vector<Symbol> inputs;
      inputs.reserve(node.inputs.size());
      for (const std::string& name : node.inputs) {
        inputs.push_back(name.empty() ? Symbol() : scope.Find(name));
      }
      const std::vector<Symbol> outputs =
          node.op == "If" ? WriteIf(node, inputs, scope) : WriteNode(node, inputs);
      for (size_t i = 0; i < outputs.size(); ++i) scope.symbols[node.outputs[i]] = outputs[i];
      scope.symbols.erase("");
    }
    std::vector<Symbol> results;
    results.reserve(graph.outputs.size());
    for (const std::string& name : graph.outputs) results.push_back(scope.Find(name));
    return results;
  }

  std::vector<Symbol> WriteNode(const Node& node, std::span<const Symbol> inputs) {
    const Operator& op = *FindOperator(node.op);
    const auto varies = [](const Symbol& input) { return input.value != nullptr; };
    if (std::ranges::none_of(inputs, varies)) return Fold(node, op, inputs);

    NoteFacts(node, inputs, facts_);
    const auto on_device = [](const Symbol& input) { return input.side == Side::kDevice; };
    const bool on_host =
        ReadsOnlyShape(node) || (IsWantedOnHost(node) && std::ranges::none_of(inputs, on_device));
    const Side side = on_host ? Side::kHost : Side::kDevice;
    std::vector<Symbol> outputs;
    for (jit::Value* value : writer_.Write(node, op, inputs, side)) {
      const bool has_first_type = outputs.empty() || node.op == "Split";
      outputs.push_back({.value = value, .side = side});
      if (has_first_type) outputs.back().type = TypeOfFirstOutput(node, op, inputs);
    }
    return outputs;
  }

  std::vector<Symbol> Fold(const Node& node, const Operator& op,
                           std::span<const Symbol> inputs) const {
    GraphWriter scratch;
    for (jit::Value* value : scratch.Write(node, op, inputs, Side::kHost)) {
      scratch.graph()->registerOutput(value);
    }
    std::vector<Symbol> outputs;
    try {
      for (const c10::IValue& result : Evaluate(scratch.graph(), context_)) {
        outputs.push_back(ConstantSymbol(result.toTensor().contiguous()));
      }
    } catch (const FaultError& error) {
      const std::string place = "in " + node.Describe();
      if (error.fault().reason.starts_with(place)) throw;
      throw BadGraph("{}, {}", place, error.what());
    }
    return outputs;
  }

  std::vector<Symbol> WriteBranch(const Node& node, bool condition, const Scope& outer) {
    const auto& branch =
        node.Get<std::shared_ptr<Graph>>(condition ? "then_branch" : "else_branch");
    if (branch->outputs.size() != node.outputs.size()) {
      throw BadGraph("its {} and a branch of it differ in their outputs", node.Describe());
    }
    Scope scope = {.outer = &outer};
    return WriteGraph(*branch, scope);
  }

  std::vector<Symbol> WriteIf(const Node& node, std::span<const Symbol> inputs,
                              const Scope& scope) {
    if (!node.HasInput(0)) throw BadGraph("its {} has no condition", node.Describe());
    if (inputs[0].constant.defined()) {
      return WriteBranch(node, inputs[0].constant.is_nonzero(), scope);
    }
    jit::Graph& graph = *writer_.graph();
    const Side side = IsWantedOnHost(node) ? Side::kHost : Side::kDevice;
    jit::Value* condition = graph.insert(c10::aten::Bool, {inputs[0].value});
    jit::Node* choice = graph.insertNode(graph.create(c10::prim::If, {condition}, 0));
    for (const bool taken : {true, false}) {
      jit::Block* block = choice->addBlock();
      const jit::WithInsertPoint inside(block);
      for (const Symbol& output : WriteBranch(node, taken, scope)) {
        block->registerOutput(writer_.On(side, output));
      }
    }
    std::vector<Symbol> outputs(node.outputs.size(), {.side = side});
    for (Symbol& output : outputs) output.value = choice->addOutput();
    return outputs;
  }

  const RunContext& context_;
  GraphFacts& facts_;
  GraphWriter writer_;
  std::unordered_set<std::string> on_host_;
};

}  // namespace

GraphPtr Lower(const Graph& graph, const RunContext& context, GraphFacts& facts) {
  return Lowerer(context, facts).Run(graph);
}

}  // namespace boxserve::onnx
