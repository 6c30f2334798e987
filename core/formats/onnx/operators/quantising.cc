// ONNX's integer arithmetic, to the letter. UndoQuantisation leaves these little but weights.
#include "core/formats/onnx/operators/operator.h"
#include "core/formats/onnx/operators/windows.h"

namespace boxserve::onnx {
namespace {

// A scale or a zero point, shaped to apply to `values`: one for all, along an axis, or by blocks.
at::Tensor Spread(const at::Tensor& parameter, const at::Tensor& values, const Node& node) {
  if (parameter.numel() == 1) return parameter.reshape({});
  const int64_t axis = node.Int("axis", 1);
  const int64_t block = node.Int("block_size", 0);
  if (block <= 0) return parameter.reshape(Along(axis, values.dim()));
  const int64_t length = values.size(axis);
  return parameter.repeat_interleave(std::min(block, length), axis).narrow(axis, 0, length);
}

at::Tensor Saturated(const at::Tensor& values, at::ScalarType type) {
  if (type == at::kByte) return values.clamp(0, UINT8_MAX).to(type);
  if (type == at::kChar) return values.clamp(INT8_MIN, INT8_MAX).to(type);
  if (type == at::kShort) return values.clamp(INT16_MIN, INT16_MAX).to(type);
  throw BadGraph("it quantises to {}", c10::toString(type));
}

Tensors QuantizeLinear(const Call& call) {
  const at::Tensor steps = call[0].div(Spread(call[1], call[0], call.node)).round();
  if (call.Has(2)) {
    return {Saturated(steps.add(Spread(call[2], call[0], call.node)), call[2].scalar_type())};
  }
  const int64_t type = call.node.Int("output_dtype", 0);
  return {Saturated(steps, type == 0 ? at::kByte : ElementType(type))};
}

Tensors DequantizeLinear(const Call& call) {
  at::Tensor steps = call[0].to(at::kFloat);
  if (call.Has(2)) steps = steps.sub(Spread(call[2], steps, call.node));
  return {steps.mul(Spread(call[1], steps, call.node))};
}

Tensors DynamicQuantizeLinear(const Call& call) {
  const at::Tensor lowest = call[0].min().clamp_max(0);
  const at::Tensor range = call[0].max().clamp_min(0).sub(lowest);
  const at::Tensor scale = range.div(UINT8_MAX).masked_fill_(range.eq(0), 1);
  const at::Tensor zero = Saturated(lowest.neg().div(scale).round(), at::kByte);
  return {Saturated(call[0].div(scale).round().add(zero), at::kByte), scale, zero};
}

// Doubles hold every 32-bit sum exactly. A zero point may lie along `axis`.
at::Tensor Centred(const Call& call, size_t operand, int64_t axis) {
  at::Tensor values = call[operand].to(at::kDouble);
  if (!call.Has(operand + 2)) return values;
  const at::Tensor& zero = call[operand + 2];
  const bool is_vector = zero.dim() == 1 && zero.numel() > 1;
  return values.sub(is_vector ? zero.view(Along(axis, values.dim())) : zero);
}

Tensors ConvInteger(const Call& call) {
  return {Convolve(call.node, Centred(call, 0, 1), Centred(call, 1, 0), {}).round().to(at::kInt)};
}

Tensors MatMulInteger(const Call& call) {
  return {Centred(call, 0, -2).matmul(Centred(call, 1, -1)).to(at::kInt)};
}

}  // namespace

std::vector<Operator> QuantisingOperators() {
  return {
      {.name = "QuantizeLinear", .kernel = QuantizeLinear, .changes_type = true},
      {.name = "DequantizeLinear", .kernel = DequantizeLinear, .changes_type = true},
      {.name = "DynamicQuantizeLinear", .kernel = DynamicQuantizeLinear, .changes_type = true},
      {.name = "ConvInteger", .kernel = ConvInteger, .changes_type = true},
      {.name = "MatMulInteger", .kernel = MatMulInteger, .changes_type = true},
  };
}

}  // namespace boxserve::onnx
