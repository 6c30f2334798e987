// Reductions, and the normalisations that are made of them.
#include <ATen/ops/cat.h>
#include <ATen/ops/group_norm.h>
#include <ATen/ops/native_layer_norm.h>

#include <algorithm>
#include <numeric>

#include "core/formats/onnx/operators/operator.h"

namespace boxserve::onnx {
namespace {

// Each keeps the axes that it reduces.
using Reducer = at::Tensor (*)(const at::Tensor&, const Ints& axes);

at::Tensor SumOver(const at::Tensor& x, const Ints& axes) { return x.sum(axes, true); }

at::Tensor MeanOver(const at::Tensor& x, const Ints& axes) {
  return (x.is_floating_point() ? x : x.to(at::kDouble)).mean(axes, true);
}

at::Tensor NormOver(const at::Tensor& x, const Ints& axes) {
  return x.square().sum(axes, true).sqrt();
}

at::Tensor ProductOver(const at::Tensor& x, const Ints& axes) {
  at::Tensor product = x;
  for (const int64_t axis : axes) product = product.prod(axis, true);
  return product;
}

at::Scalar EndOfRange(const at::Tensor& x, bool highest) {
  if (x.is_floating_point()) return highest ? HUGE_VAL : -HUGE_VAL;
  if (x.scalar_type() == at::kBool) return highest;
  const int64_t top = INT64_MAX >> (64 - 8 * x.element_size() - (x.is_signed() ? 0 : 1));
  if (highest) return top;
  return x.is_signed() ? -top - 1 : 0;
}

template <bool kLargest>
at::Tensor ExtremeOver(const at::Tensor& x, const Ints& axes) {
  if (x.numel() == 0) {
    return x.new_full(SumOver(x, axes).sizes(), EndOfRange(x, /*highest=*/!kLargest));
  }
  return kLargest ? x.amax(axes, true) : x.amin(axes, true);
}

Ints AxesFrom(int64_t first, int64_t rank) {
  Ints axes(std::max<int64_t>(rank - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

template <Reducer kReduce>
Tensors Reduce(const Call& call) {
  const at::Tensor& input = call[0];
  Ints axes = call.InputOrAttribute(1, "axes").value_or(Ints());
  if (axes.empty() && !call.node.Flag("noop_with_empty_axes")) axes = AxesFrom(0, input.dim());
  // To LibTorch no axes would mean all, so it is given one of length 1.
  if (axes.empty()) return {kReduce(input.unsqueeze(-1), {-1}).squeeze(-1).to(input.dtype())};
  const at::Tensor result = kReduce(input, axes).to(input.dtype());
  return {call.node.Int("keepdims", 1) != 0 ? result : result.squeeze(axes)};
}

template <Reducer kReduce>
Tensors GlobalPool(const Call& call) {
  if (call[0].dim() < 3) throw BadGraph("its input has no axis to pool");
  return {kReduce(call[0], AxesFrom(2, call[0].dim()))};
}

Tensors CumSum(const Call& call) {
  const int64_t axis = call.Integers(1).at(0);
  const bool reverse = call.node.Flag("reverse");
  at::Tensor terms = reverse ? call[0].flip(axis) : call[0];
  if (call.node.Flag("exclusive")) {
    terms = at::cat({terms.slice(axis, 0, 1).clone().zero_(), terms.slice(axis, 0, -1)}, axis);
  }
  const at::Tensor sums = terms.cumsum(axis, terms.scalar_type());
  return {reverse ? sums.flip(axis) : sums};
}

// Before opset 13 it is over all the axes from the given one on.
Emitter::Values LowerSoftmax(Emitter& emit) {
  const Node& node = emit.node();
  const Emitter::Value input = emit.Input(0);
  if (node.opset >= 13) return {emit.Aten("aten::softmax", {input, node.Int("axis", -1)})};
  const Emitter::Value rows = emit.Aten("aten::flatten", {input, node.Int("axis", 1)});
  return {emit.Aten("aten::reshape",
                    {emit.Aten("aten::softmax", {rows, -1}), emit.Aten("aten::size", {input})})};
}

double EpsilonOf(const Node& node) { return node.Number("epsilon", 1e-5); }

Emitter::Values LowerBatchNormalization(Emitter& emit) {
  if (emit.node().Flag("training_mode") || emit.node().outputs.size() > 1) {
    throw BadGraph("training mode is on, so its boxes would depend on other images");
  }
  return {emit.Aten("aten::batch_norm",
                    {emit.Input(0), emit.Input(1), emit.Input(2), emit.Input(3), emit.Input(4),
                     /*training=*/false, /*momentum=*/0.0, EpsilonOf(emit.node()),
                     /*cudnn_enabled=*/true})};
}

Tensors NormaliseGroups(const Call& call, int64_t groups) {
  const int64_t channels = call[0].size(1);
  if (groups < 1 || channels % groups != 0) throw BadGraph("its groups do not fit its channels");
  // Before opset 21 each group, not each channel, has a scale and a bias.
  const auto for_channels = [&](const at::Tensor& values) {
    return values.reshape({groups, -1}).expand({groups, channels / groups}).flatten();
  };
  return {at::group_norm(call[0], groups, for_channels(call[1]), for_channels(call[2]),
                         EpsilonOf(call.node))};
}

Tensors GroupNormalization(const Call& call) {
  return NormaliseGroups(call, call.node.Get<int64_t>("num_groups"));
}

Tensors InstanceNormalization(const Call& call) { return NormaliseGroups(call, call[0].size(1)); }

Tensors LayerNormalization(const Call& call) {
  const at::Tensor& input = call[0];
  const at::IntArrayRef sizes = input.sizes().slice(AxisOf(call.node.Int("axis", -1), input.dim()));
  const auto [normalised, mean, inverse_deviation] = at::native_layer_norm(
      input, sizes, call[1].expand(sizes), call.Has(2) ? call[2].expand(sizes) : at::Tensor(),
      EpsilonOf(call.node));
  return {normalised, mean, inverse_deviation};
}

}  // namespace

std::vector<Operator> ReducingOperators() {
  return {
      {"ReduceSum", Reduce<SumOver>, nullptr, kInputs<1>},
      {"ReduceMean", Reduce<MeanOver>, nullptr, kInputs<1>},
      {"ReduceL2", Reduce<NormOver>, nullptr, kInputs<1>},
      {"ReduceProd", Reduce<ProductOver>, nullptr, kInputs<1>},
      {"ReduceMax", Reduce<ExtremeOver<true>>, nullptr, kInputs<1>},
      {"ReduceMin", Reduce<ExtremeOver<false>>, nullptr, kInputs<1>},
      {"CumSum", CumSum, nullptr, kInputs<1>},
      {"GlobalAveragePool", GlobalPool<MeanOver>},
      {"GlobalMaxPool", GlobalPool<ExtremeOver<true>>},
      {"Softmax", nullptr, LowerSoftmax},
      {.name = "BatchNormalization", .lowering = LowerBatchNormalization, .is_layer = true},
      {"GroupNormalization", GroupNormalization},
      {"InstanceNormalization", InstanceNormalization},
      {"LayerNormalization", LayerNormalization},
  };
}

}  // namespace boxserve::onnx
