#include "core/network/graph_nodes.h"

#include <torch/csrc/jit/ir/constants.h>
#include <torch/csrc/jit/runtime/operator.h>

#include <algorithm>

namespace boxserve {
namespace {

namespace jit = torch::jit;

std::optional<int> ArgumentIndex(const jit::Node* node, std::string_view name) {
  const c10::FunctionSchema* schema = node->maybeSchema();
  return schema != nullptr ? schema->argumentIndexWithName(name) : std::nullopt;
}

}  // namespace

std::vector<jit::Node*> AllNodes(jit::Block* block) {
  std::vector<jit::Node*> nodes;
  for (jit::Node* node : block->nodes()) {
    nodes.push_back(node);
    for (jit::Block* nested : node->blocks()) {
      std::ranges::copy(AllNodes(nested), std::back_inserter(nodes));
    }
  }
  return nodes;
}

std::vector<jit::Node*> NodesBeforeRoiAlign(jit::Graph& graph) {
  std::vector<jit::Node*> nodes = AllNodes(graph.block());
  const auto pools = [](const jit::Node* node) {
    return IsOneOf(node, {"torchvision::roi_align", "_caffe2::RoIAlign"});
  };
  nodes.erase(std::ranges::find_if(nodes, pools), nodes.end());
  return nodes;
}

bool IsOneOf(const jit::Node* node, std::initializer_list<std::string_view> kinds) {
  return std::ranges::find(kinds, node->kind().toQualString()) != kinds.end();
}

bool IsConvolution(const jit::Node* node) {
  return IsOneOf(
      node, {"aten::_convolution", "aten::convolution", "aten::conv2d", "aten::conv_transpose2d"});
}

bool IsTensorConstant(const jit::Node* node) {
  return node->kind() == c10::prim::Constant && node->hasAttribute(c10::attr::value) &&
         node->kindOf(c10::attr::value) == jit::AttributeKind::t;
}

bool IsTensor(const jit::Value* value) {
  return value->type()->kind() == c10::TypeKind::TensorType;
}

jit::Value* Argument(const jit::Node* node, std::string_view name) {
  const std::optional<int> index = ArgumentIndex(node, name);
  return index ? node->input(*index) : nullptr;
}

std::optional<c10::IValue> ConstantArgument(const jit::Node* node, std::string_view name) {
  const jit::Value* value = Argument(node, name);
  return value != nullptr ? jit::toIValue(value) : std::nullopt;
}

void SetArgument(jit::Node* node, std::string_view name, const c10::IValue& value) {
  if (const std::optional<int> index = ArgumentIndex(node, name)) {
    node->replaceInput(*index, ConstantBefore(node, value));
  }
}

jit::Value* ConstantBefore(jit::Node* node, const c10::IValue& value) {
  const jit::WithInsertPoint here(node);
  return node->owningGraph()->insertConstant(value);
}

void KeepOnCpu(jit::Node* constant) { constant->i_(c10::Symbol::attr("on_cpu"), 1); }

bool StaysOnCpu(const jit::Node* constant) { return constant->hasAttributeS("on_cpu"); }

void Interpose(jit::Value* value, c10::Symbol op, const std::optional<c10::IValue>& extra) {
  std::vector<jit::Value*> inputs = {value};
  if (extra) inputs.push_back(ConstantBefore(value->node(), *extra));
  jit::Node* call = value->owningGraph()->create(op, inputs)->insertAfter(value->node());
  value->replaceAllUsesAfterNodeWith(call, call->output());
}

c10::Symbol DefineOperator(const char* schema, void (*run)(jit::Stack&)) {
  jit::Operator op(schema, run, c10::AliasAnalysisKind::FROM_SCHEMA);
  const c10::Symbol symbol = c10::Symbol::fromQualString(op.schema().name());
  jit::registerOperator(std::move(op));
  return symbol;
}

}  // namespace boxserve
