#include <algorithm>

#include "core/network/graph_nodes.h"
#include "core/network/interpreter.h"
#include "core/network/rewrites.h"

namespace boxserve {
namespace {

// Whether `node` is reshaped, split and multiplied, as the queries, keys and values of attention.
bool FeedsAttention(const torch::jit::Node* node) {
  for (const std::string_view kind : {"aten::view", "aten::split_with_sizes", "prim::ListUnpack"}) {
    const auto& uses = node->output()->uses();
    if (uses.size() != 1 || !IsOneOf(uses[0].user, {kind})) return false;
    node = uses[0].user;
  }
  return std::ranges::any_of(node->outputs(), [](const torch::jit::Value* part) {
    return part->hasUses() && part->uses()[0].user->kind() == c10::aten::matmul;
  });
}

}  // namespace

void TapDenseOutputs(GraphPtr& graph) {
  namespace jit = torch::jit;
  static const c10::Symbol kTap =
      DefineOperator("boxserve::tap(Tensor(a) x) -> Tensor(a)", [](jit::Stack& stack) {
        InRunContext([&](const RunContext& context) {
          // A copy, since the graph may go on to change it in place.
          if (context.taps != nullptr) context.taps->push_back(stack.back().toTensor().clone());
        });
      });

  // A convolution ends a head when its result is only rearranged or scored. Nothing can be folded
  // into those, so they give the same values before and after freezing.
  const auto ends_head = [](const jit::Use& use) {
    return IsOneOf(use.user,
                   {"aten::view", "aten::reshape", "aten::flatten", "aten::permute", "aten::size",
                    "aten::append", "aten::sigmoid", "aten::detach", "prim::ListConstruct",
                    "prim::TupleConstruct", "_caffe2::GenerateProposals"});
  };
  for (jit::Node* node : NodesBeforeRoiAlign(*graph)) {
    if (IsConvolution(node) && std::ranges::all_of(node->output()->uses(), ends_head) &&
        !FeedsAttention(node)) {
      Interpose(node->output(), kTap);
    }
  }
}

}  // namespace boxserve
