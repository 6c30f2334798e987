#include "core/formats/onnx/operators/operator.h"

namespace boxserve::onnx {
namespace {

Emitter::Values LowerMatMul(Emitter& emit) {
  return {emit.Aten("aten::matmul", {emit.Input(0), emit.Input(1)})};
}

Emitter::Values LowerGemm(Emitter& emit) {
  const Node& node = emit.node();
  const auto scaled = [&](Emitter::Value value, std::string_view factor) {
    if (node.Number(factor, 1) == 1) return value;
    return emit.Aten("aten::mul", {value, node.Number(factor, 1)});
  };
  const Emitter::Value rows =
      node.Flag("transA") ? emit.Aten("aten::t", {emit.Input(0)}) : emit.Input(0);
  const Emitter::Value product = scaled(
      emit.Aten(node.Flag("transB") ? "aten::linear" : "aten::matmul", {rows, emit.Input(1)}),
      "alpha");
  if (!node.HasInput(2)) return {product};
  return {emit.Aten("aten::add", {product, scaled(emit.Input(2), "beta")})};
}

Emitter::Values LowerEinsum(Emitter& emit) {
  return {emit.AtenOnList("aten::einsum", {emit.node().Get<std::string>("equation")}, {})};
}

}  // namespace

std::vector<Operator> LinearOperators() {
  return {
      {"MatMul", nullptr, LowerMatMul},
      {"Gemm", nullptr, LowerGemm},
      {"Einsum", nullptr, LowerEinsum},
  };
}

}  // namespace boxserve::onnx
