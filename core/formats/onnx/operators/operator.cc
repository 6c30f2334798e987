#include "core/formats/onnx/operators/operator.h"

#include <algorithm>

namespace boxserve::onnx {
namespace {

const std::map<std::string_view, Operator>& AllOperators() {
  static const auto kByName = [] {
    // If has no kernel: it is written as a branch of LibTorch's graph.
    std::map<std::string_view, Operator> by_name = {
        {"If", {.name = "If", .host_inputs = kInputs<0>, .changes_type = true}}};
    for (const auto table : {DetectionOperators, ElementwiseOperators, IndexingOperators,
                             LinearOperators, QuantisingOperators, ReducingOperators,
                             ResamplingOperators, ShapeOperators, WindowOperators}) {
      for (const Operator& op : table()) by_name.emplace(op.name, op);
    }
    return by_name;
  }();
  return kByName;
}

Ints IntsIn(const at::Tensor& tensor) {
  constexpr int64_t kLongest = 1 << 16;
  if (tensor.numel() > kLongest) throw BadGraph("it takes {} values for a shape", tensor.numel());
  const at::Tensor values = tensor.to(at::kCPU, at::kLong).contiguous();
  const auto* first = values.const_data_ptr<int64_t>();
  return {first, first + values.numel()};
}

}  // namespace

const at::Tensor& Call::operator[](size_t index) const {
  if (!Has(index)) throw BadGraph("it lacks input {}", index);
  return inputs[index];
}

Ints Call::Integers(size_t index) const { return IntsIn((*this)[index]); }

Ints Call::Sizes(size_t index) const {
  constexpr int64_t kLargest = int64_t{1} << 40;
  Ints sizes = Integers(index);
  for (const int64_t size : sizes) {
    if (size < -kLargest || size > kLargest) throw BadGraph("{} is no size", size);
  }
  return sizes;
}

std::optional<Ints> Call::InputOrAttribute(size_t index, std::string_view attribute) const {
  if (Has(index)) return Integers(index);
  const Ints* values = node.Find<Ints>(attribute);
  return values != nullptr ? std::optional(*values) : std::nullopt;
}

Emitter::Argument Emitter::InputOrNone(size_t index) {
  return node().HasInput(index) ? Argument(Input(index)) : Argument(c10::IValue());
}

std::optional<Ints> Emitter::ConstantInts(size_t index) const {
  const at::Tensor* constant = Constant(index);
  return constant != nullptr ? std::optional(IntsIn(*constant)) : std::nullopt;
}

std::optional<double> Emitter::ConstantFloat(size_t index) const {
  const at::Tensor* constant = Constant(index);
  if (constant == nullptr || constant->dim() != 0 || !constant->is_floating_point()) return {};
  return constant->item<double>();
}

const Operator* FindOperator(std::string_view name) {
  const auto found = AllOperators().find(name);
  return found != AllOperators().end() ? &found->second : nullptr;
}

std::vector<std::string_view> OperatorNames() {
  std::vector<std::string_view> names;
  for (const auto& [name, op] : AllOperators()) names.push_back(name);
  return names;
}

int64_t AxisOf(int64_t axis, int64_t rank) {
  if (axis < -rank || axis >= rank) throw BadGraph("there is no axis {} among {}", axis, rank);
  return axis < 0 ? axis + rank : axis;
}

Ints Along(int64_t axis, int64_t rank) {
  Ints shape(rank, 1);
  shape[AxisOf(axis, rank)] = -1;
  return shape;
}

at::Tensor Upload(const at::Tensor& tensor, c10::Device device) {
  return tensor.to(device, tensor.scalar_type(), /*non_blocking=*/!device.is_cpu());
}

}  // namespace boxserve::onnx
