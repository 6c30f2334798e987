#include "core/network/fuse/pixel_attention.h"

#include <ATen/ops/empty.h>

#include <algorithm>

#include "core/network/fuse/fused_nodes.h"
#include "core/network/graph_nodes.h"

namespace boxserve::fusion {
namespace {

using torch::jit::Node;
using torch::jit::Value;

conv::PixelAttention AttentionOf(const c10::IValue& depth, const c10::IValue& width,
                                 const c10::IValue& scale) {
  return {static_cast<int>(depth.toInt()), static_cast<int>(width.toInt()),
          static_cast<float>(scale.toDouble())};
}

void RunPixelAttention(torch::jit::Stack& stack) {
  const auto arguments = torch::jit::last(stack, 4);
  const at::Tensor in = arguments[0].toTensor().contiguous(at::MemoryFormat::ChannelsLast);
  const conv::PixelAttention attention = AttentionOf(arguments[1], arguments[2], arguments[3]);
  const at::Tensor values = in.unflatten(1, {-1, attention.channels_of_head()})
                                .slice(2, 2 * attention.depth)
                                .flatten(1, 2)
                                .clone(at::MemoryFormat::ChannelsLast);
  const at::Tensor out = at::empty(values.sizes(), at::kFloat, at::MemoryFormat::ChannelsLast);
  TorchThreads threads;
  conv::AttendPixels(MapOf(in), attention, MapOf(out), threads);
  torch::jit::drop(stack, 4);
  torch::jit::push(stack, out, values);
}

c10::Symbol PixelAttentionKind() {
  static const c10::Symbol kKind = DefineOperator(
      "boxserve::attend_pixels(Tensor x, int depth, int width, float scale) -> (Tensor, Tensor)",
      RunPixelAttention);
  return kKind;
}

bool Reshapes(const Node* node) { return IsOneOf(node, {"aten::view", "aten::reshape"}); }

// The one node that reshapes `value`, or null.
Node* OnlyReshapeOf(const Value* value) {
  const auto reshapes = [](const torch::jit::Use& use) { return Reshapes(use.user); };
  if (std::ranges::count_if(value->uses(), reshapes) != 1) return nullptr;
  return std::ranges::find_if(value->uses(), reshapes)->user;
}

bool HasFourSizes(const Node* reshape) {
  const c10::IValue sizes = Constant(reshape, 1);
  if (sizes.isIntList()) return sizes.toIntList().size() == 4;
  const Node* list = reshape->input(1)->node();
  return list->kind() == c10::prim::ListConstruct && list->inputs().size() == 4;
}

// Whether two nodes reshape to the same sizes, as far as the graph shows.
bool ReshapeAlike(const Node* a, const Node* b) {
  if (Constant(a, 1).isIntList()) return Constant(a, 1) == Constant(b, 1);
  return a->input(1)->node()->inputs() == b->input(1)->node()->inputs();
}

}  // namespace

bool FusePixelAttention(const std::array<Value*, 3>& inputs, Value* result, double scale) {
  const Node* parts = inputs[0]->node();
  if (parts->kind() != c10::prim::ListUnpack || !std::ranges::equal(parts->outputs(), inputs)) {
    return false;
  }
  const Node* split = parts->input(0)->node();
  if (split->kind() != c10::aten::split_with_sizes || !Constant(split, 1).isIntList() ||
      Constant(split, 2) != c10::IValue(2)) {
    return false;
  }
  const std::vector<int64_t> sizes = Constant(split, 1).toIntVector();
  const Node* to_tokens = split->input(0)->node();
  Node* result_to_map = OnlyReshapeOf(result);
  Node* values_to_map = OnlyReshapeOf(inputs[2]);
  if (!Reshapes(to_tokens) || result_to_map == nullptr || values_to_map == nullptr ||
      !HasFourSizes(to_tokens) || !HasFourSizes(result_to_map) ||
      !ReshapeAlike(result_to_map, values_to_map)) {
    return false;
  }
  Node* convolution = to_tokens->input(0)->node();
  if (!ConvolutionNode::Read(convolution)) return false;

  torch::jit::Graph& graph = *result->owningGraph();
  const torch::jit::WithInsertPoint here(convolution->next());
  Node* fused =
      graph.insertNode(graph.create(PixelAttentionKind(),
                                    {convolution->output(), graph.insertConstant(sizes[0]),
                                     graph.insertConstant(sizes[2]), graph.insertConstant(scale)},
                                    2));
  result_to_map->output()->replaceAllUsesWith(fused->output(0));
  values_to_map->output()->replaceAllUsesWith(fused->output(1));
  return true;
}

std::optional<conv::PixelAttention> ReadPixelAttention(const Node* node) {
  if (node->kind() != PixelAttentionKind()) return {};
  return AttentionOf(Constant(node, 1), Constant(node, 2), Constant(node, 3));
}

}  // namespace boxserve::fusion
