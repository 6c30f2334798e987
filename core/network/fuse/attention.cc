#include "kernels/conv/attention.h"

#include <torch/csrc/jit/passes/dead_code_elimination.h>

#include "core/network/function_nodes.h"
#include "core/network/fuse/fuse.h"
#include "core/network/fuse/fused_nodes.h"
#include "core/network/fuse/pixel_attention.h"
#include "core/network/graph_nodes.h"

namespace boxserve::fusion {
namespace {

namespace aten = c10::aten;
using torch::jit::Node;
using torch::jit::Value;

// How a graph spells softmax(scale x queries x keys^T) x values.
struct AttentionForm {
  std::optional<double> scale = 1;  // Unset for one over the root of the depth.
  int64_t softmax_axis = -1;
  bool queries_transposed = false;
  bool keys_transposed = false;
  bool values_transposed = false;  // And so is the result, as in YOLO11.
};

struct AttentionNodes {
  std::array<Value*, 3> inputs{};
  Node* last = nullptr;
  AttentionForm form;
};

Node* OnlyUser(Node* node) {
  const auto& uses = node->output()->uses();
  return uses.size() == 1 ? uses[0].user : nullptr;
}

bool IsProduct(const Node* node) {
  return node != nullptr && IsOneOf(node, {"aten::matmul", "aten::bmm"});
}

std::optional<double> NumberIn(const c10::IValue& value) {
  if (value.isTensor() && value.toTensor().dim() == 0) return value.toTensor().item<double>();
  return value.isScalar() ? std::optional(value.toScalar().toDouble()) : std::nullopt;
}

bool SwapsLastTwoAxes(const Node* node) {
  if (node->kind() == aten::permute) {
    return Constant(node, 1).isIntList() &&
           Constant(node, 1).toIntVector() == std::vector<int64_t>{0, 1, 3, 2};
  }
  const double first = NumberIn(Constant(node, 1)).value_or(0);
  const double second = NumberIn(Constant(node, 2)).value_or(0);
  return node->kind() == aten::transpose && first + second == -3 && first * second == 2;
}

// Looks through a product or a quotient with a number, and takes that number into `scale`.
Value* Unscaled(Value* value, double& scale) {
  const Node* node = value->node();
  const std::optional<double> factor = NumberIn(Constant(node, 1));
  if (!IsOneOf(node, {"aten::mul", "aten::div"}) || node->inputs().size() != 2 || !factor) {
    return value;
  }
  scale *= node->kind() == aten::mul ? *factor : 1 / *factor;
  return node->input(0);
}

std::optional<AttentionNodes> ReadFusedAttention(Node* node) {
  if (node->kind() != aten::scaled_dot_product_attention || !node->input(3)->mustBeNone() ||
      NumberIn(Constant(node, 4)) != 0 || !IsFalse(Constant(node, 5)) ||
      !IsFalse(Constant(node, 7))) {
    return {};
  }
  const std::optional<double> scale = NumberIn(Constant(node, 6));
  if (!scale && !node->input(6)->mustBeNone()) return {};
  return AttentionNodes{{node->input(0), node->input(1), node->input(2)}, node, {.scale = scale}};
}

std::optional<AttentionNodes> ReadSpelledAttention(Node* softmax) {
  if (softmax->kind() != aten::softmax || !Constant(softmax, 1).isInt()) return {};
  AttentionForm form = {.softmax_axis = Constant(softmax, 1).toInt(), .keys_transposed = true};
  Node* scores = Unscaled(softmax->input(0), *form.scale)->node();
  Node* weights = softmax;
  if (Node* next = OnlyUser(softmax); next != nullptr && SwapsLastTwoAxes(next)) weights = next;
  form.values_transposed = weights != softmax;
  Node* mix = OnlyUser(weights);
  const size_t values = form.values_transposed ? 0 : 1;
  if (!IsProduct(scores) || !IsProduct(mix) || mix->input(1 - values) != weights->output() ||
      mix->input(values)->node()->kind() == c10::prim::Constant) {
    return {};
  }
  Value* queries = scores->input(0);
  form.queries_transposed = SwapsLastTwoAxes(queries->node());
  if (form.queries_transposed) queries = Unscaled(queries->node()->input(0), *form.scale);
  return AttentionNodes{{queries, scores->input(1), mix->input(values)}, mix, form};
}

int64_t OffsetOf(const at::Tensor& tensor, int64_t head) {
  int64_t offset = 0;
  for (int64_t axis = tensor.dim() - 3; axis >= 0; head /= tensor.size(axis), --axis) {
    offset += head % tensor.size(axis) * tensor.stride(axis);
  }
  return offset;
}

conv::Tokens TokensOf(const at::Tensor& tensor, int64_t head) {
  return {tensor.const_data_ptr<float>() + OffsetOf(tensor, head), tensor.stride(-2),
          tensor.stride(-1)};
}

at::Tensor RunAttention(const AttentionForm& form, NodeFunction::Inputs inputs) {
  const at::Tensor queries = form.queries_transposed ? inputs[0].mT() : inputs[0];
  const at::Tensor keys = form.keys_transposed ? inputs[1].mT() : inputs[1];
  const at::Tensor values = form.values_transposed ? inputs[2].mT() : inputs[2];
  const auto but_for = [](const at::Tensor& tensor, int axes) {
    return tensor.sizes().slice(0, tensor.dim() - axes);
  };
  TORCH_CHECK(
      (form.softmax_axis == -1 || form.softmax_axis == queries.dim() - 1) &&
          but_for(queries, 2) == but_for(keys, 2) && but_for(keys, 1) == but_for(values, 1) &&
          queries.size(-1) == keys.size(-1) && keys.size(-1) > 0,
      "fused attention cannot take ", queries.sizes(), ", ", keys.sizes(), " and ", values.sizes());
  std::vector<int64_t> sizes = queries.sizes().vec();
  sizes.back() = values.size(-1);
  // A convolution follows YOLO11's, so each token's heads lie side by side, as its channels.
  const bool channels_last = form.values_transposed && sizes.size() == 4;
  if (channels_last) std::swap(sizes[1], sizes[2]);
  at::Tensor out = keys.numel() > 0 ? queries.new_empty(sizes) : queries.new_zeros(sizes);
  if (channels_last) out = out.transpose(1, 2);

  const auto size = [](const at::Tensor& tensor, int axis) {
    return static_cast<int>(tensor.size(axis));
  };
  const conv::AttentionShape shape = {
      size(queries, -2), size(keys, -2), size(keys, -1), size(values, -1),
      static_cast<float>(form.scale.value_or(1 / std::sqrt(size(keys, -1))))};
  std::vector<conv::AttentionHead> heads;
  const int64_t each = int64_t{shape.queries} * shape.width;
  for (int64_t head = 0; shape.keys > 0 && head * each < out.numel(); ++head) {
    heads.push_back({TokensOf(queries, head), TokensOf(keys, head), TokensOf(values, head),
                     out.data_ptr<float>() + OffsetOf(out, head), out.stride(-2)});
  }
  TorchThreads threads;
  conv::Attend(shape, heads, threads);
  return form.values_transposed ? out.mT() : out;
}

// YOLO11 also gives the values to a convolution. Reshaped as they lie, they would be copied to
// channels first, and then back.
void KeepChannelsLastWhenReshaped(Value* values) {
  for (const torch::jit::Use& use : std::vector(values->uses())) {
    if (use.user->kind() != aten::reshape) continue;
    const auto run = [](NodeFunction::Inputs inputs, c10::Device, const RunContext&) {
      return std::vector{inputs[0].movedim(-1, 1).contiguous().movedim(1, -1)};
    };
    const torch::jit::WithInsertPoint here(use.user);
    use.user->replaceInput(0,
                           InsertFunction(*values->owningGraph(), {run}, std::array{values}, 1)[0]);
  }
}

}  // namespace

bool FuseAttention(const GraphPtr& graph) {
  bool changed = false;
  for (Node* node : AllNodes(graph->block())) {
    std::optional<AttentionNodes> found = ReadFusedAttention(node);
    if (!found) found = ReadSpelledAttention(node);
    if (!found) continue;
    changed = true;
    const AttentionForm& form = found->form;
    if (form.queries_transposed && form.values_transposed) {
      const bool replaced = FusePixelAttention(found->inputs, found->last->output(), *form.scale);
      if (replaced) continue;
    }
    const auto run = [form](auto inputs, c10::Device, const RunContext&) {
      return std::vector{RunAttention(form, inputs)};
    };
    const torch::jit::WithInsertPoint here(found->last);
    found->last->output()->replaceAllUsesWith(InsertFunction(*graph, {run}, found->inputs, 1)[0]);
    if (form.values_transposed) KeepChannelsLastWhenReshaped(found->inputs[2]);
  }
  torch::jit::EliminateDeadCode(graph);
  return changed;
}

}  // namespace boxserve::fusion
