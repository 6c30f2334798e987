// The rewrites that concern what is baked into a graph: its tensors, devices and types.
#include <torch/csrc/jit/ir/alias_analysis.h>
#include <torch/csrc/jit/passes/dead_code_elimination.h>

#include <algorithm>

#include "core/network/graph_nodes.h"
#include "core/network/rewrites.h"

namespace boxserve {
namespace {

namespace jit = torch::jit;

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
    if (StaysOnCpu(node)) continue;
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
    if (IsOneOf(node, {"aten::cuda", "aten::pin_memory"})) {
      baked.gpu = true;
      node->output()->replaceAllUsesWith(node->input(0));
    }
    const std::optional<c10::IValue> dtype = ConstantArgument(node, "dtype");
    if (dtype && dtype->isInt() && IsHalf(dtype->toScalarType())) {
      baked.half = true;
      SetArgument(node, "dtype", at::kFloat);
    }
    // Pinning fails without a GPU. With one, a copy to the host that does not wait is read early.
    for (const char* flag : {"pin_memory", "non_blocking"}) {
      const std::optional<c10::IValue> value = ConstantArgument(node, flag);
      if (value && value->isBool() && value->toBool()) SetArgument(node, flag, false);
    }
  }
  jit::EliminateDeadCode(graph);
  return baked;
}

void CopyWrittenConstants(GraphPtr& graph) {
  const jit::AliasDb aliases(graph);
  std::vector<jit::Node*> written = AllNodes(graph->block());
  std::erase_if(written, [&](const jit::Node* node) {
    return !IsTensorConstant(node) || !aliases.hasWriters(node->output());
  });
  for (jit::Node* node : written) Interpose(node->output(), c10::aten::clone, c10::IValue());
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

void SetLayout(GraphPtr& graph, bool channels_last) {
  const auto format = channels_last ? at::MemoryFormat::ChannelsLast : at::MemoryFormat::Contiguous;
  for (jit::Node* node : AllNodes(graph->block())) {
    if (!IsConvolution(node) || !IsTensorConstant(node->input(1)->node())) continue;
    jit::Node* constant = node->input(1)->node();
    const at::Tensor weight = constant->t(c10::attr::value);
    // Not contiguous(): a 1 x 1 weight is that in both layouts, and cuDNN goes by its strides.
    if (weight.dim() == 4) SetTensor(constant, weight.to(weight.options(), false, false, format));
  }
}

}  // namespace boxserve
