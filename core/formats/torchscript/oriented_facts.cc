#include "core/formats/torchscript/oriented_facts.h"

#include "core/network/graph_nodes.h"

namespace boxserve {
namespace {

using torch::jit::Node;
using torch::jit::Value;

// Goes back through first inputs. It stops at a tensor's size, which says nothing of its values.
bool ComesFromConvolution(const Value* value) {
  for (const Node* node = value->node(); !node->inputs().empty(); node = node->input(0)->node()) {
    if (IsConvolution(node)) return true;
    if (IsOneOf(node, {"aten::size", "aten::_shape_as_tensor"})) break;
  }
  return false;
}

// Inlining leaves each module's results packed into a tuple and unpacked again.
const Value* FirstTensorOf(const Value* value) {
  const Node* node = value->node();
  if (node->kind() == c10::prim::TupleConstruct && !node->inputs().empty()) {
    return FirstTensorOf(node->input(0));
  }
  if (node->kind() != c10::prim::TupleUnpack) return value;
  const Node* packing = node->input(0)->node();
  if (packing->kind() != c10::prim::TupleConstruct) return value;
  return FirstTensorOf(packing->input(value->offset()));
}

// The last part of the concatenation that the graph returns first, if it does return one.
const Value* LastPartReturned(const torch::jit::Graph& graph) {
  if (graph.outputs().empty()) return nullptr;
  const Node* node = FirstTensorOf(graph.outputs()[0])->node();
  if (node->kind() != c10::aten::cat) return nullptr;
  const auto parts = node->input(0)->node()->inputs();
  return parts.empty() ? nullptr : parts.back();
}

std::optional<double> ComparedWith(const Node* node) {
  if (!IsOneOf(node, {"aten::gt", "aten::ge"})) return std::nullopt;
  const std::optional<c10::IValue> other = ConstantArgument(node, "other");
  if (other && other->isDouble()) return other->toDouble();
  if (other && other->isInt()) return other->toInt();
  if (!other || !other->isTensor() || other->toTensor().numel() != 1) return std::nullopt;
  return other->toTensor().item<double>();
}

}  // namespace

void ReadOrientedFacts(const GraphPtr& graph, GraphFacts& facts) {
  const Value* last_part = LastPartReturned(*graph);
  std::optional<double> earlier_threshold;
  for (const Node* node : AllNodes(graph->block())) {
    // A position encoding takes cosines too, but not of anything that a convolution gave.
    if (node->kind() == c10::aten::cos && ComesFromConvolution(node->input(0))) {
      facts.predicts_angles = true;
      facts.returns_angles_last |= node->input(0) == last_part;
    }
    const std::optional<double> threshold = ComparedWith(node);
    if (!threshold || !facts.predicts_angles) continue;
    if (IsOneOf(node->input(0)->node(), {"aten::triu", "aten::triu_"})) {
      facts.calls_nms = true;
      facts.nms_iou = threshold;
      facts.score_threshold = earlier_threshold;
      return;
    }
    if (!earlier_threshold) earlier_threshold = threshold;
  }
}

}  // namespace boxserve
