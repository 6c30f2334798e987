#include "core/formats/onnx/operators/operator.h"

namespace boxserve::onnx {
namespace {

Emitter::Values LowerMatMul(Emitter& emit) {
  return {emit.Aten("aten::matmul", {emit.Input(0), emit.Input(1)})};
}

Emitter::Values LowerGemm(Emitter& emit) {
  const Node& node = emit.node();
  const auto matrix = [&](size_t input, std::string_view transposed) {
    return node.Flag(transposed) ? emit.Aten("aten::t", {emit.Input(input)}) : emit.Input(input);
  };
  const auto scaled = [&](Emitter::Value value, std::string_view factor) {
    if (node.Number(factor, 1) == 1) return value;
    return emit.Aten("aten::mul", {value, node.Number(factor, 1)});
  };
  const Emitter::Value product =
      scaled(emit.Aten("aten::matmul", {matrix(0, "transA"), matrix(1, "transB")}), "alpha");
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
