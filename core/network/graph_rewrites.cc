#include "core/network/graph_rewrites.h"

#include <ATen/ops/_scaled_dot_product_attention_math.h>
#include <ATen/ops/zeros_like.h>
#include <torch/csrc/jit/ir/constants.h>
#include <torch/csrc/jit/passes/dead_code_elimination.h>
#include <torch/csrc/jit/runtime/custom_operator.h>

#include <limits>
#include <unordered_map>
#include <unordered_set>

#include "core/network/graph_nodes.h"

namespace boxserve {
namespace {

namespace jit = torch::jit;

thread_local std::vector<at::Tensor>* observed = nullptr;

void Observe(jit::Stack& stack) {
  // A copy, since the graph may go on to change it in place.
  if (observed != nullptr) observed->push_back(stack.back().toTensor().to(at::kFloat, false, true));
}

// Unlike aten::to it passes masks and indices through, whose types a graph does not record.
void CastFloat(jit::Stack& stack) {
  const at::ScalarType type = jit::pop(stack).toScalarType();
  at::Tensor& tensor = stack.back().toTensor();
  if (tensor.is_floating_point()) tensor = tensor.to(type);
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

// Creates a call to one of the three functions above. It is not yet in the graph's order.
jit::Node* CreateCall(jit::Graph& graph, const char* name, at::ArrayRef<jit::Value*> inputs) {
  constexpr auto kAliasing = c10::AliasAnalysisKind::FROM_SCHEMA;
  static const jit::RegisterOperators kRegistration({
      jit::Operator("boxserve::observe(Tensor(a) x) -> Tensor(a)", Observe, kAliasing),
      jit::Operator("boxserve::cast_float(Tensor(a) x, int dtype) -> Tensor(a)", CastFloat,
                    kAliasing),
      jit::Operator("boxserve::plain_attention(Tensor query, Tensor key, Tensor value, Tensor? "
                    "mask, float dropout, bool causal, float? scale, bool grouped) -> Tensor",
                    PlainAttention, kAliasing),
  });
  return graph.create(c10::Symbol::fromQualString(name), inputs);
}

jit::Value* ConstantBefore(jit::Node* node, const c10::IValue& value) {
  const jit::WithInsertPoint here(node);
  return node->owningGraph()->insertConstant(value);
}

// Has every use of `value` read the result of `name(value, extra...)` instead.
void Interpose(jit::Value* value, const char* name, std::optional<c10::IValue> extra = {}) {
  std::vector<jit::Value*> inputs = {value};
  if (extra) inputs.push_back(ConstantBefore(value->node(), *extra));
  jit::Node* call = CreateCall(*value->owningGraph(), name, inputs)->insertAfter(value->node());
  value->replaceAllUsesAfterNodeWith(call, call->output());
}

// Applies `change` to each tensor and device in a constant, however deeply it is nested.
using Change = std::function<c10::IValue(const c10::IValue&)>;
c10::IValue Changed(const c10::IValue& value, const Change& change) {
  if (value.isTensor() || value.isDevice()) return change(value);
  if (value.isList()) {
    c10::impl::GenericList list = value.toList().copy();
    for (size_t i = 0; i < list.size(); ++i) list.set(i, Changed(list.get(i), change));
    return list;
  }
  if (!value.isTuple()) return value;
  std::vector<c10::IValue> elements;
  for (const c10::IValue& element : value.toTupleRef().elements()) {
    elements.push_back(Changed(element, change));
  }
  return c10::ivalue::Tuple::createNamed(std::move(elements), value.toTupleRef().type());
}

void SetTensor(jit::Node* constant, const at::Tensor& tensor) {
  constant->t_(c10::attr::value, tensor)->output()->setType(c10::TensorType::get());
}

void ChangeConstants(GraphPtr& graph, const Change& change) {
  for (jit::Node* node : AllNodes(graph->block())) {
    if (node->kind() != c10::prim::Constant || !node->hasAttribute(c10::attr::value)) continue;
    if (IsTensorConstant(node)) {
      SetTensor(node, change(node->t(c10::attr::value)).toTensor());
    } else if (node->output()->type()->kind() == c10::TypeKind::DeviceObjType) {
      node->s_(c10::attr::value, change(c10::Device(node->s(c10::attr::value))).toDevice().str());
    } else if (node->kindOf(c10::attr::value) == jit::AttributeKind::ival) {
      node->ival_(c10::attr::value, Changed(node->ival(c10::attr::value), change));
    }
  }
}

bool IsHalf(at::ScalarType type) { return type == at::kHalf || type == at::kBFloat16; }

bool IsTensor(const jit::Value* value) {
  return value->type()->kind() == c10::TypeKind::TensorType;
}

bool IsConvolution(const jit::Node* node) {
  return IsOneOf(
      node, {"aten::_convolution", "aten::convolution", "aten::conv2d", "aten::conv_transpose2d"});
}

bool IsHeavy(const jit::Node* node) {
  return IsConvolution(node) || IsOneOf(node, {"aten::linear", "aten::matmul", "aten::bmm",
                                               "aten::scaled_dot_product_attention"});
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

// The nodes whose shapes depend on the input's shape alone, and not yet on what is in the picture.
std::vector<jit::Node*> NodesBeforeRoiAlign(GraphPtr& graph) {
  std::vector<jit::Node*> nodes = AllNodes(graph->block());
  const auto pools = [](const jit::Node* node) {
    return IsOneOf(node, {"torchvision::roi_align", "_caffe2::RoIAlign"});
  };
  nodes.erase(std::ranges::find_if(nodes, pools), nodes.end());
  return nodes;
}

}  // namespace

BakedIn RetargetToCpuFp32(GraphPtr& graph) {
  BakedIn baked;
  ChangeConstants(graph, [&](const c10::IValue& value) -> c10::IValue {
    if (value.isDevice()) {
      baked.gpu |= !value.toDevice().is_cpu();
      return c10::Device(c10::kCPU);
    }
    if (!IsHalf(value.toTensor().scalar_type())) return value;
    baked.half = true;
    return value.toTensor().to(at::kFloat);
  });

  for (jit::Node* node : AllNodes(graph->block())) {
    if (IsOneOf(node, {"aten::cuda"})) {
      baked.gpu = true;
      node->output()->replaceAllUsesWith(node->input(0));
    }
    const c10::FunctionSchema* schema = node->maybeSchema();
    const auto index = schema != nullptr ? schema->argumentIndexWithName("dtype") : std::nullopt;
    const auto dtype = index ? jit::toIValue(node->input(*index)) : std::nullopt;
    if (dtype && dtype->isInt() && IsHalf(dtype->toScalarType())) {
      baked.half = true;
      node->replaceInput(*index, ConstantBefore(node, at::kFloat));
    }
  }
  jit::EliminateDeadCode(graph);
  return baked;
}

void MoveConstants(GraphPtr& graph, const c10::Device& device) {
  ChangeConstants(graph, [&](const c10::IValue& value) -> c10::IValue {
    if (value.isDevice()) return device;
    // Tracing turns numbers into tensors like these. Any device accepts them from the CPU, and on
    // a GPU each size computed from one would cost a synchronisation.
    return value.toTensor().dim() == 0 ? value.toTensor() : value.toTensor().to(device);
  });

  // Sizes that a trace stacks into a tensor stay on the CPU, as Detectron2's box counts do. These
  // operators, unlike indexing, will not take them from there.
  for (jit::Node* node : AllNodes(graph->block())) {
    const bool repeats = IsOneOf(node, {"aten::repeat_interleave"}) && node->inputs().size() == 4;
    if (!repeats && !IsOneOf(node, {"aten::index_select"})) continue;
    const size_t index = repeats ? 1 : 2;
    if (!IsTensor(node->input(index))) continue;
    const jit::WithInsertPoint here(node);
    jit::Value* home = graph->insert(c10::prim::device, {node->input(0)});
    node->replaceInput(index, graph->insert(c10::aten::to, {node->input(index), home}));
  }
}

bool NamesDevice(GraphPtr& graph) {
  return std::ranges::any_of(AllNodes(graph->block()), [](const jit::Node* node) {
    return node->kind() == c10::prim::Constant &&
           node->output()->type()->kind() == c10::TypeKind::DeviceObjType;
  });
}

void UseChannelsLast(GraphPtr& graph) {
  for (jit::Node* node : AllNodes(graph->block())) {
    if (!IsConvolution(node) || !IsTensorConstant(node->input(1)->node())) continue;
    jit::Node* weight = node->input(1)->node();
    const at::Tensor tensor = weight->t(c10::attr::value);
    if (tensor.dim() == 4) SetTensor(weight, tensor.contiguous(at::MemoryFormat::ChannelsLast));
  }
}

void LowerPrecision(GraphPtr& graph, Precision precision) {
  const at::ScalarType type = precision == Precision::kBf16 ? at::kBFloat16 : at::kHalf;
  std::unordered_set<const jit::Node*> narrow;
  std::vector<jit::Value*> results;
  const auto from_narrow = [&](const jit::Value* value) { return narrow.contains(value->node()); };

  for (jit::Node* node : NodesBeforeRoiAlign(graph)) {
    if (IsHeavy(node)) {
      for (size_t i = 0; i < node->inputs().size(); ++i) {
        jit::Value* input = node->input(i);
        if (!IsTensor(input)) continue;
        const auto constant = jit::constant_as<at::Tensor>(input);
        node->replaceInput(
            i, constant && constant->is_floating_point()
                   ? ConstantBefore(node, constant->to(type))
                   : CreateCall(*graph, "boxserve::cast_float", {input, ConstantBefore(node, type)})
                         ->insertBefore(node)
                         ->output());
        if (!constant) narrow.insert(node->input(i)->node());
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
    Interpose(result, "boxserve::cast_float", at::kFloat);
  }
  jit::EliminateDeadCode(graph);
}

void UsePlainAttention(GraphPtr& graph) {
  for (jit::Node* node : AllNodes(graph->block())) {
    if (!IsOneOf(node, {"aten::scaled_dot_product_attention"})) continue;
    jit::Node* plain = CreateCall(*graph, "boxserve::plain_attention", node->inputs());
    node->replaceAllUsesWith(plain->insertBefore(node));
    node->destroy();
  }
}

void MarkDenseOutputs(GraphPtr& graph) {
  // A convolution ends a head when its result is only rearranged or scored. Nothing can be folded
  // into those, so they give the same values before and after freezing.
  const auto ends_head = [](const jit::Use& use) {
    return IsOneOf(use.user,
                   {"aten::view", "aten::reshape", "aten::flatten", "aten::permute", "aten::size",
                    "aten::append", "aten::sigmoid", "aten::detach", "prim::ListConstruct",
                    "prim::TupleConstruct", "_caffe2::GenerateProposals"});
  };
  for (jit::Node* node : NodesBeforeRoiAlign(graph)) {
    if (IsConvolution(node) && std::ranges::all_of(node->output()->uses(), ends_head)) {
      Interpose(node->output(), "boxserve::observe");
    }
  }
}

Observation::Observation(std::vector<at::Tensor>& into) { observed = &into; }

Observation::~Observation() { observed = nullptr; }

}  // namespace boxserve
