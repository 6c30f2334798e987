#include <ATen/ops/gelu.h>
#include <ATen/ops/where.h>

#include "core/formats/onnx/operators/operator.h"

namespace boxserve::onnx {
namespace {

using Values = Emitter::Values;

// An operator's name as a template argument.
template <size_t kLength>
struct AtenName {
  constexpr AtenName(const char (&name)[kLength]) { std::copy_n(name, kLength, text); }
  char text[kLength]{};
};

template <AtenName kOp>
Values Unary(Emitter& emit) {
  return {emit.Aten(kOp.text, {emit.Input(0)})};
}

template <AtenName kOp>
Values Binary(Emitter& emit) {
  return {emit.Aten(kOp.text, {emit.Input(0), emit.Input(1)})};
}

template <AtenName kOp>
Values Variadic(Emitter& emit) {
  Emitter::Value result = emit.Input(0);
  for (size_t i = 1; i < emit.node().inputs.size(); ++i) {
    result = emit.Aten(kOp.text, {result, emit.Input(i)});
  }
  return {result};
}

Values LowerIdentity(Emitter& emit) { return {emit.Input(0)}; }

// Exporters write SiLU, and before opset 14 hard swish, as x times a gate of x.
Values LowerMul(Emitter& emit) {
  const Emitter::Value a = emit.Input(0);
  const Emitter::Value b = emit.Input(1);
  for (const auto& [x, gate] : {std::pair(a, b), std::pair(b, a)}) {
    if (emit.IsResultOf(gate, "aten::sigmoid", x)) return {emit.Aten("aten::silu", {x})};
    if (emit.IsResultOf(gate, "aten::hardsigmoid", x)) return {emit.Aten("aten::hardswish", {x})};
  }
  return {emit.Aten("aten::mul", {a, b})};
}

// x86 traps when it divides the lowest integer by -1.
at::Tensor WithoutMinusOne(const at::Tensor& divisor) {
  return divisor.is_signed() ? divisor.masked_fill(divisor.eq(-1), 1) : divisor;
}

Tensors Div(const Call& call) {
  if (call[0].is_floating_point()) return {call[0].div(call[1])};
  const at::Tensor quotient = call[0].div(WithoutMinusOne(call[1]), "trunc");
  return {call[1].is_signed() ? at::where(call[1].eq(-1), quotient.neg(), quotient) : quotient};
}

Values LowerDiv(Emitter& emit) {
  const at::Tensor* divisor = emit.Constant(1);
  return divisor != nullptr && divisor->is_floating_point() ? Binary<"aten::div">(emit) : Values();
}

Tensors Mod(const Call& call) {
  const at::Tensor divisor = call[0].is_floating_point() ? call[1] : WithoutMinusOne(call[1]);
  return {call.node.Flag("fmod") ? call[0].fmod(divisor) : call[0].remainder(divisor)};
}

Tensors Pow(const Call& call) { return {call[0].pow(call[1]).to(call[0].scalar_type())}; }

// A layer norm before opset 17 squares this way, and a whole exponent is many times as fast.
Values LowerPow(Emitter& emit) {
  if (emit.ConstantFloat(1) != 2) return {};
  return {emit.Aten("aten::square", {emit.Input(0)})};
}

Tensors Clip(const Call& call) {
  const at::Tensor above = call.Has(1) ? call[0].maximum(call[1]) : call[0];
  return {call.Has(2) ? above.minimum(call[2]) : above};
}

Values LowerClip(Emitter& emit) {
  const std::optional<double> lowest = emit.ConstantFloat(1);
  const std::optional<double> highest = emit.ConstantFloat(2);
  if (!lowest || !highest || *lowest > *highest) return {};
  return {emit.Aten("aten::hardtanh", {emit.Input(0), *lowest, *highest})};
}

Tensors HardSigmoid(const Call& call) {
  const at::Tensor scaled = call[0].mul(call.node.Number("alpha", 0.2));
  return {scaled.add_(call.node.Number("beta", 0.5)).clamp_(0, 1)};
}

Values LowerHardSigmoid(Emitter& emit) {
  const Node& node = emit.node();
  if (node.Number("alpha", 0.2) != double{1.0F / 6} || node.Number("beta", 0.5) != 0.5) return {};
  return Unary<"aten::hardsigmoid">(emit);
}

Values LowerLeakyRelu(Emitter& emit) {
  return {emit.Aten("aten::leaky_relu", {emit.Input(0), emit.node().Number("alpha", 0.01)})};
}

Values LowerElu(Emitter& emit) {
  return {emit.Aten("aten::elu", {emit.Input(0), emit.node().Number("alpha", 1)})};
}

Tensors PRelu(const Call& call) {
  return {at::where(call[0].lt(0), call[0].mul(call[1]), call[0])};
}

Tensors Gelu(const Call& call) {
  return {at::gelu(call[0], call.node.Text("approximate", "none"))};
}

Tensors IsInf(const Call& call) {
  at::Tensor found = call[0].isinf();
  if (call.node.Int("detect_positive", 1) == 0) found.logical_and_(call[0].lt(0));
  if (call.node.Int("detect_negative", 1) == 0) found.logical_and_(call[0].gt(0));
  return {found};
}

Tensors Where(const Call& call) { return {at::where(call[0], call[1], call[2])}; }

// Files in half precision cast around every Resize, which would end a fused run of layers.
Values LowerCast(Emitter& emit) {
  const at::ScalarType type = WidenedType(emit.node().Get<int64_t>("to"));
  if (emit.TypeOf(0) == type) return {emit.Input(0)};
  return {emit.Aten("aten::to", {emit.Input(0), type})};
}

Tensors CastLike(const Call& call) { return {call[0].to(call[1].scalar_type())}; }

Tensors Dropout(const Call& call) {
  if (call.Has(2) && call.Number(2) != 0 && (!call.Has(1) || call.Number(1) != 0)) {
    throw BadGraph("training mode is on, so its boxes would depend on chance");
  }
  if (call.node.outputs.size() == 1) return {call[0]};
  return {call[0], call[0].new_ones(call[0].sizes(), at::kBool)};
}

}  // namespace

std::vector<Operator> ElementwiseOperators() {
  return {
      {"Abs", nullptr, Unary<"aten::abs">},
      {"Atan", nullptr, Unary<"aten::atan">},
      {"Ceil", nullptr, Unary<"aten::ceil">},
      {"Cos", nullptr, Unary<"aten::cos">},
      {"Erf", nullptr, Unary<"aten::erf">},
      {"Exp", nullptr, Unary<"aten::exp">},
      {"Floor", nullptr, Unary<"aten::floor">},
      {"Log", nullptr, Unary<"aten::log">},
      {"Neg", nullptr, Unary<"aten::neg">},
      {"Not", nullptr, Unary<"aten::logical_not">},
      {"Reciprocal", nullptr, Unary<"aten::reciprocal">},
      {"Round", nullptr, Unary<"aten::round">},
      {"Sign", nullptr, Unary<"aten::sign">},
      {"Sin", nullptr, Unary<"aten::sin">},
      {"Sqrt", nullptr, Unary<"aten::sqrt">},

      // The logical forms would put their result on the CPU if their first operand is a scalar
      // there.
      {"And", nullptr, Binary<"aten::bitwise_and">},
      {"Or", nullptr, Binary<"aten::bitwise_or">},
      {"Xor", nullptr, Binary<"aten::bitwise_xor">},
      {"Sub", nullptr, Binary<"aten::sub">},
      {"Max", nullptr, Variadic<"aten::maximum">},
      {"Min", nullptr, Variadic<"aten::minimum">},
      {"Div", Div, LowerDiv},
      {"Mod", Mod},
      {"Pow", Pow, LowerPow},
      {"Elu", nullptr, LowerElu},
      {"Gelu", Gelu},
      {"PRelu", PRelu},
      {.name = "Dropout", .kernel = Dropout, .host_inputs = kInputs<1, 2>},

      {.name = "Add", .lowering = Binary<"aten::add">, .is_layer = true},
      {.name = "Sum", .lowering = Variadic<"aten::add">, .is_layer = true},
      {.name = "Mul", .lowering = LowerMul, .is_layer = true},
      {.name = "Identity", .lowering = LowerIdentity, .is_layer = true},
      {.name = "Clip", .kernel = Clip, .lowering = LowerClip, .is_layer = true},
      {.name = "HardSigmoid",
       .kernel = HardSigmoid,
       .lowering = LowerHardSigmoid,
       .is_layer = true},
      {.name = "HardSwish", .lowering = Unary<"aten::hardswish">, .is_layer = true},
      {.name = "LeakyRelu", .lowering = LowerLeakyRelu, .is_layer = true},
      {.name = "Mish", .lowering = Unary<"aten::mish">, .is_layer = true},
      {.name = "Relu", .lowering = Unary<"aten::relu">, .is_layer = true},
      {.name = "Sigmoid", .lowering = Unary<"aten::sigmoid">, .is_layer = true},
      {.name = "Softplus", .lowering = Unary<"aten::softplus">, .is_layer = true},
      {.name = "Tanh", .lowering = Unary<"aten::tanh">, .is_layer = true},

      {.name = "Cast", .lowering = LowerCast, .is_layer = true, .changes_type = true},
      {.name = "CastLike", .kernel = CastLike, .changes_type = true},
      {.name = "Equal", .lowering = Binary<"aten::eq">, .changes_type = true},
      {.name = "Greater", .lowering = Binary<"aten::gt">, .changes_type = true},
      {.name = "GreaterOrEqual", .lowering = Binary<"aten::ge">, .changes_type = true},
      {.name = "Less", .lowering = Binary<"aten::lt">, .changes_type = true},
      {.name = "LessOrEqual", .lowering = Binary<"aten::le">, .changes_type = true},
      {.name = "IsInf", .kernel = IsInf, .changes_type = true},
      {.name = "IsNaN", .lowering = Unary<"aten::isnan">, .changes_type = true},
      {.name = "Where", .kernel = Where, .changes_type = true},
  };
}

}  // namespace boxserve::onnx
