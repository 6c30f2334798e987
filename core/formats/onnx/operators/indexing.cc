// The operators that pick values by their places, or find places by their values.
#include <ATen/core/List.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/where.h>

#include "core/formats/onnx/operators/operator.h"

namespace boxserve::onnx {
namespace {

using IndexList = c10::List<std::optional<at::Tensor>>;

at::Tensor Counting(int64_t count, const at::Tensor& beside) {
  return at::arange(count, beside.options().dtype(at::kLong));
}

at::Tensor FromStart(const at::Tensor& indices, int64_t length) {
  const at::Tensor wide = indices.to(at::kLong);
  return at::where(wide.lt(0), wide.add(length), wide);
}

Tensors Gather(const Call& call) {
  const int64_t axis = AxisOf(call.node.Int("axis", 0), call[0].dim());
  Ints sizes = call[0].sizes().vec();
  sizes.insert(sizes.erase(sizes.begin() + axis), call[1].sizes().begin(), call[1].sizes().end());
  const at::Tensor indices = FromStart(call[1], call[0].size(axis)).flatten();
  return {call[0].index_select(axis, indices).reshape(sizes)};
}

Emitter::Values LowerGather(Emitter& emit) {
  const at::Tensor* index = emit.Constant(1);
  if (index == nullptr || index->dim() != 0) return {};
  return {emit.Aten("aten::select",
                    {emit.Input(0), emit.node().Int("axis", 0), index->item<int64_t>()})};
}

Tensors GatherElements(const Call& call) {
  const int64_t axis = call.node.Int("axis", 0);
  return {call[0].gather(axis, FromStart(call[1], call[0].size(axis)))};
}

// The last axis of `indices` holds a place along each of the axes that follow the batch's.
IndexList PlacesIn(const at::Tensor& indices, int64_t batch_axes) {
  if (batch_axes < 0 || batch_axes >= indices.dim() || indices.size(-1) > 64) {
    throw BadGraph("its indices do not fit its data");
  }
  IndexList places;
  for (int64_t axis = 0; axis < batch_axes; ++axis) {
    places.push_back(Counting(indices.size(axis), indices).view(Along(axis, indices.dim() - 1)));
  }
  for (const at::Tensor& along_one_axis : indices.to(at::kLong).unbind(-1)) {
    // LibTorch would read an index of no dimensions on the host.
    places.push_back(along_one_axis.dim() == 0 ? along_one_axis.view(1) : along_one_axis);
  }
  return places;
}

Tensors GatherNd(const Call& call) {
  const at::Tensor picked = call[0].index(PlacesIn(call[1], call.node.Int("batch_dims", 0)));
  return {call[1].dim() == 1 ? picked.squeeze(0) : picked};
}

// LibTorch's name for it, or nothing if the updates replace the values.
std::optional<std::string_view> ReductionOf(const Node& node) {
  static const std::map<std::string, std::optional<std::string_view>> kNames = {
      {"none", std::nullopt}, {"add", "sum"}, {"mul", "prod"}, {"max", "amax"}, {"min", "amin"}};
  const auto found = kNames.find(node.Text("reduction", "none"));
  if (found == kNames.end()) throw BadGraph("its reduction is unknown");
  return found->second;
}

Tensors ScatterElements(const Call& call) {
  const int64_t axis = call.node.Int("axis", 0);
  const at::Tensor indices = FromStart(call[1], call[0].size(axis));
  const auto reduction = ReductionOf(call.node);
  return {reduction ? call[0].scatter_reduce(axis, indices, call[2], *reduction)
                    : call[0].scatter(axis, indices, call[2])};
}

Tensors ScatterNd(const Call& call) {
  const at::Tensor& data = call[0];
  const IndexList places = PlacesIn(call[1], 0);
  const auto reduction = ReductionOf(call.node);
  if (!reduction) return {data.index_put(places, call[2])};
  const at::Tensor offsets = Counting(data.numel(), data).view(data.sizes()).index(places);
  return {data.flatten()
              .scatter_reduce(0, offsets.flatten(), call[2].flatten(), *reduction)
              .view(data.sizes())};
}

Tensors NonZero(const Call& call) { return {call[0].nonzero().t()}; }

// Integers in the order of the values, and among equal values in that of `tie_breaks`.
at::Tensor SortKeys(const at::Tensor& floats, const at::Tensor& tie_breaks) {
  const at::Tensor bits = floats.add(0).view(at::kInt).to(at::kLong);  // The sum makes 0 of -0.
  const at::Tensor ordered = at::where(bits.lt(0), bits.bitwise_xor(INT32_MAX), bits);
  return ordered.mul_(int64_t{1} << 32).add_(tie_breaks.add(INT32_MAX));
}

// Of equal values the first wins, which LibTorch's topk does not promise and its sort is slow at.
Tensors TopK(const Call& call) {
  const at::Tensor& values = call[0];
  const int64_t axis = AxisOf(call.node.Int("axis", -1), values.dim());
  const int64_t count = call.Sizes(1).at(0);
  const bool largest = call.node.Int("largest", 1) != 0;
  at::Tensor places;
  if (values.scalar_type() == at::kFloat) {
    const at::Tensor order = Counting(values.size(axis), values).view(Along(axis, values.dim()));
    places =
        std::get<1>(SortKeys(values, largest ? order.neg() : order).topk(count, axis, largest));
  } else {
    places = std::get<1>(values.sort(/*stable=*/true, axis, largest)).narrow(axis, 0, count);
  }
  return {values.gather(axis, places), places};
}

template <bool kLargest>
Tensors ArgExtreme(const Call& call) {
  const int64_t axis = call.node.Int("axis", 0);
  const bool keep = call.node.Int("keepdims", 1) != 0;
  const bool last = call.node.Flag("select_last_index");
  const at::Tensor values = last ? call[0].flip(axis) : call[0];
  const at::Tensor places = kLargest ? values.argmax(axis, keep) : values.argmin(axis, keep);
  return {last ? places.neg().add_(values.size(axis) - 1) : places};
}

}  // namespace

std::vector<Operator> IndexingOperators() {
  return {
      {"Gather", Gather, LowerGather},
      {"GatherElements", GatherElements},
      {"GatherND", GatherNd},
      {"ScatterElements", ScatterElements},
      {"ScatterND", ScatterNd},
      {"TopK", TopK, nullptr, kInputs<1>},
      {.name = "NonZero", .kernel = NonZero, .changes_type = true},
      {.name = "ArgMax", .kernel = ArgExtreme<true>, .changes_type = true},
      {.name = "ArgMin", .kernel = ArgExtreme<false>, .changes_type = true},
  };
}

}  // namespace boxserve::onnx
