// The rewrites that choose a GPU's arithmetic.
#include <ATen/ops/_scaled_dot_product_attention_math.h>
#include <ATen/ops/zeros_like.h>
#include <torch/csrc/jit/ir/constants.h>
#include <torch/csrc/jit/passes/dead_code_elimination.h>

#include <algorithm>
#include <limits>
#include <ranges>
#include <unordered_set>

#include "core/network/graph_nodes.h"
#include "core/network/rewrites.h"

namespace boxserve {
namespace {

namespace jit = torch::jit;

using NodeSet = std::unordered_set<const jit::Node*>;

// Unlike aten::to it passes masks and indices through, whose types a graph does not record.
c10::Symbol CastFloat() {
  static const c10::Symbol kCast = DefineOperator(
      "boxserve::cast_float(Tensor(a) x, int dtype) -> Tensor(a)", [](jit::Stack& stack) {
        const at::ScalarType type = jit::pop(stack).toScalarType();
        at::Tensor& tensor = stack.back().toTensor();
        if (tensor.is_floating_point()) tensor = tensor.to(type);
      });
  return kCast;
}

void PlainAttention(jit::Stack& stack) {
  constexpr size_t kArguments = 8;
  const auto in = jit::last(stack, kArguments);
  const at::Tensor& query = in[0].toTensor();
  auto mask = in[3].toOptional<at::Tensor>();
  if (mask && mask->scalar_type() == at::kBool) {
    mask = at::zeros_like(*mask, query.scalar_type())
               .masked_fill_(mask->logical_not(), -std::numeric_limits<double>::infinity());
  }
  at::Tensor result = std::get<0>(at::_scaled_dot_product_attention_math(
      query, in[1].toTensor(), in[2].toTensor(), mask, in[4].toDouble(), in[5].toBool(),
      std::nullopt, in[6].toOptional<double>(), in[7].toBool()));
  jit::drop(stack, kArguments);
  jit::push(stack, std::move(result));
}

// YOLOv8 takes the mean of each side's distribution with fixed weights after a softmax. It is
// written as a convolution or a product, but it is box arithmetic.
bool AveragesDistribution(const jit::Node* node) {
  const bool has_weights = IsConvolution(node) || node->input(1)->node()->inputs().empty();
  const jit::Node* source = node->input(0)->node();
  while (IsOneOf(source, {"aten::transpose", "aten::permute", "aten::view", "aten::reshape",
                          "aten::contiguous"})) {
    source = source->input(0)->node();
  }
  return has_weights && source->kind() == c10::aten::softmax;
}

bool IsLayer(const jit::Node* node) {
  const bool multiplies =
      IsConvolution(node) || IsOneOf(node, {"aten::linear", "aten::matmul", "aten::bmm",
                                            "aten::scaled_dot_product_attention"});
  return multiplies && !AveragesDistribution(node);
}

// The layers whose results reach another layer. The others give the boxes and scores themselves:
// they are a small part of the work, and rounding their results would move every box.
NodeSet InnerLayers(jit::Graph& graph) {
  std::unordered_set<const jit::Value*> feeds_layer;
  const auto feeds = [&](const jit::Value* value) { return feeds_layer.contains(value); };
  NodeSet inner;
  const std::vector<jit::Node*> nodes = NodesBeforeRoiAlign(graph);
  for (const jit::Node* node : std::views::reverse(nodes)) {
    if (node->kind() == c10::aten::size) continue;
    const bool stores = IsOneOf(node, {"aten::append", "aten::insert", "aten::_set_item"});
    const auto leaves_block = [&](const jit::Value* value) {
      return std::ranges::any_of(value->uses(), [&](const jit::Use& use) {
        return use.user->kind() == c10::prim::Return && use.user->owningBlock() != graph.block();
      });
    };
    // Control flow is not followed: whatever leaves a branch or a loop counts as going on.
    const bool goes_on = std::ranges::any_of(node->outputs(), feeds) ||
                         std::ranges::any_of(node->outputs(), leaves_block) ||
                         (stores && feeds(node->input(0)));
    if (goes_on && IsLayer(node)) inner.insert(node);
    if (goes_on || IsLayer(node)) feeds_layer.insert(node->inputs().begin(), node->inputs().end());
  }
  return inner;
}

// What lies between the layers of a backbone, and loses nothing that matters in half precision.
bool CarriesFeatures(const jit::Node* node) {
  if (node->kind() == c10::prim::ListConstruct) {
    const auto to_cat = [](const jit::Use& use) { return use.user->kind() == c10::aten::cat; };
    return std::ranges::all_of(node->output()->uses(), to_cat);
  }
  if (IsOneOf(node, {"aten::chunk", "aten::split", "aten::split_with_sizes"})) {
    const auto& uses = node->output()->uses();
    return uses.size() == 1 && uses[0].user->kind() == c10::prim::ListUnpack;
  }
  return IsOneOf(node,
                 {"aten::silu", "aten::silu_", "aten::relu", "aten::relu_", "aten::gelu",
                  "aten::leaky_relu", "aten::leaky_relu_", "aten::hardswish", "aten::hardswish_",
                  "aten::add", "aten::add_", "aten::cat", "aten::size", "aten::max_pool2d",
                  "aten::upsample_nearest2d", "prim::ListUnpack", "prim::ConstantChunk"});
}

// Runs `layers` in a 16-bit type. Results stay narrow only on their way to another of them.
void Narrow(jit::Graph& graph, const NodeSet& layers, at::ScalarType type) {
  NodeSet narrow;
  std::vector<jit::Value*> results;
  const auto from_narrow = [&](const jit::Value* value) { return narrow.contains(value->node()); };
  const auto narrowed = [&](jit::Value* input, jit::Node* user) {
    const auto constant = jit::constant_as<at::Tensor>(input);
    if (constant && constant->is_floating_point()) return ConstantBefore(user, constant->to(type));
    jit::Node* cast = graph.create(CastFloat(), {input, ConstantBefore(user, type)});
    narrow.insert(cast);
    return cast->insertBefore(user)->output();
  };

  for (jit::Node* node : NodesBeforeRoiAlign(graph)) {
    if (layers.contains(node)) {
      for (size_t i = 0; i < node->inputs().size(); ++i) {
        if (IsTensor(node->input(i))) node->replaceInput(i, narrowed(node->input(i), node));
      }
    } else if (!CarriesFeatures(node) || std::ranges::none_of(node->inputs(), from_narrow)) {
      continue;
    }
    if (node->kind() != c10::aten::size) narrow.insert(node);
    std::ranges::copy_if(node->outputs(), std::back_inserter(results), IsTensor);
  }

  // A result is widened for all its users or for none, so that views of it stay views of one thing.
  const auto stays_narrow = [&](const jit::Use& use) {
    return narrow.contains(use.user) || use.user->kind() == c10::aten::size;
  };
  for (jit::Value* result : results) {
    if (std::ranges::all_of(result->uses(), stays_narrow)) continue;
    Interpose(result, CastFloat(), at::kFloat);
  }
}

// Only aten::_convolution takes TF32 as an argument. Scripted models call aten::conv2d, and traces
// from before PyTorch 1.7 a shorter form; both follow a flag that the whole process shares.
void AllowTf32(jit::Node* node) {
  if (Argument(node, "allow_tf32") != nullptr) return SetArgument(node, "allow_tf32", true);
  const auto constant = [&](const c10::IValue& value) { return ConstantBefore(node, value); };
  std::vector<jit::Value*> inputs = node->inputs().vec();
  if (node->kind() == c10::aten::conv2d) {
    if (Argument(node, "padding")->type()->kind() == c10::TypeKind::StringType) return;
    inputs.insert(inputs.end() - 1, {/*transposed=*/constant(false),
                                     /*output_padding=*/constant(std::vector<int64_t>{0, 0})});
    inputs.insert(inputs.end(), {/*benchmark=*/constant(false), /*deterministic=*/constant(false),
                                 /*cudnn_enabled=*/constant(true)});
  } else if (node->kind() != c10::aten::_convolution) {
    return;
  }
  inputs.push_back(constant(true));
  node->replaceAllUsesWith(
      node->owningGraph()->create(c10::aten::_convolution, inputs)->insertBefore(node));
}

// A trace records the exporting process's cuDNN flags as arguments, which overrule our own flags.
void ResetCudnnArguments(jit::Graph& graph) {
  for (jit::Node* node : AllNodes(graph.block())) {
    SetArgument(node, "cudnn_enabled", true);
    if (node->kind() != c10::aten::_convolution) continue;
    SetArgument(node, "allow_tf32", false);
    SetArgument(node, "benchmark", false);  // It would time every algorithm for each new shape.
    SetArgument(node, "deterministic", false);
  }
}

}  // namespace

void SetPrecision(GraphPtr& graph, Precision precision) {
  ResetCudnnArguments(*graph);
  const NodeSet layers = InnerLayers(*graph);
  switch (precision) {
    case Precision::kFp32:
    case Precision::kInt8: break;
    case Precision::kTf32:
      for (jit::Node* node : AllNodes(graph->block())) {
        if (layers.contains(node)) AllowTf32(node);
      }
      break;
    case Precision::kFp16: Narrow(*graph, layers, at::kHalf); break;
    case Precision::kBf16: Narrow(*graph, layers, at::kBFloat16); break;
  }
  jit::EliminateDeadCode(graph);
}

void UsePlainAttention(GraphPtr& graph) {
  static const c10::Symbol kPlain = DefineOperator(
      "boxserve::plain_attention(Tensor query, Tensor key, Tensor value, Tensor? mask, "
      "float dropout, bool causal, float? scale, bool grouped) -> Tensor",
      PlainAttention);
  for (jit::Node* node : AllNodes(graph->block())) {
    if (!IsOneOf(node, {"aten::scaled_dot_product_attention"})) continue;
    node->replaceAllUsesWith(graph->create(kPlain, node->inputs())->insertBefore(node));
    node->destroy();
  }
}

}  // namespace boxserve
