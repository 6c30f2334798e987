// The operators that make, measure and rearrange tensors.
#include <ATen/ExpandUtils.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/full.h>
#include <c10/util/accumulate.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/formats/onnx/operators/operator.h"

namespace boxserve::onnx {
namespace {

using Values = Emitter::Values;

// Through aten::size, which every rewrite knows to read no values.
Emitter::Value SizesOfInput(Emitter& emit) {
  return emit.Aten("aten::tensor", {emit.Aten("aten::size", {emit.Input(0)})});
}

Values LowerShape(Emitter& emit) {
  const Node& node = emit.node();
  if (node.attributes.empty()) return {SizesOfInput(emit)};
  return {emit.Aten("aten::slice",
                    {SizesOfInput(emit), 0, node.Int("start", 0), node.Int("end", INT64_MAX)})};
}

Values LowerSize(Emitter& emit) { return {emit.Aten("aten::prod", {SizesOfInput(emit)})}; }

Tensors ConstantOfShape(const Call& call) {
  const auto* value = call.node.Find<at::Tensor>("value");
  if (value == nullptr)
    return {at::full(call.Sizes(0), 0, at::dtype(at::kFloat).device(call.device))};
  return {at::full(call.Sizes(0), value->item(), value->options().device(call.device))};
}

Tensors Range(const Call& call) {
  const double count = std::max(std::ceil((call.Number(1) - call.Number(0)) / call.Number(2)), 0.0);
  if (!(count < 1e15)) throw BadGraph("it never reaches its limit");
  const at::Tensor steps =
      at::arange(static_cast<int64_t>(count), call[0].options().device(call.device));
  return {steps.mul_(call[2].item()).add_(call[0].item())};
}

Tensors Reshape(const Call& call) {
  Ints sizes = call.Sizes(1);
  for (int64_t axis = 0; axis < std::ssize(sizes) && !call.node.Flag("allowzero"); ++axis) {
    if (sizes[axis] == 0) sizes[axis] = call[0].size(axis);
  }
  return {call[0].reshape(sizes)};
}

Values LowerReshape(Emitter& emit) {
  const std::optional<Ints> sizes = emit.ConstantInts(1);
  const auto is_plain = [](int64_t size) { return size == -1 || (size > 0 && size < INT32_MAX); };
  if (!sizes || !std::ranges::all_of(*sizes, is_plain)) return {};
  return {emit.Aten("aten::reshape", {emit.Input(0), *sizes})};
}

Tensors Flatten(const Call& call) {
  const at::IntArrayRef sizes = call[0].sizes();
  const int64_t given = call.node.Int("axis", 1);
  const int64_t axis = given == call[0].dim() ? given : AxisOf(given, call[0].dim());
  return {call[0].reshape(
      {c10::multiply_integers(sizes.slice(0, axis)), c10::multiply_integers(sizes.slice(axis))})};
}

Tensors Squeeze(const Call& call) {
  const std::optional<Ints> axes = call.InputOrAttribute(1, "axes");
  if (!axes) return {call[0].squeeze()};
  for (const int64_t axis : *axes) {
    if (call[0].size(axis) != 1) throw BadGraph("axis {} is {} long", axis, call[0].size(axis));
  }
  return {call[0].squeeze(*axes)};
}

Tensors Unsqueeze(const Call& call) {
  Ints axes = call.InputOrAttribute(1, "axes").value_or(Ints());
  const int64_t rank = call[0].dim() + std::ssize(axes);
  if (rank > 64) throw BadGraph("it makes a tensor of {} dimensions", rank);
  for (int64_t& axis : axes) axis = AxisOf(axis, rank);
  std::ranges::sort(axes);
  at::Tensor result = call[0];
  for (const int64_t axis : axes) result = result.unsqueeze(axis);
  return {result};
}

Tensors ReverseAxes(const Call& call) {
  Ints order(call[0].dim());
  std::iota(order.rbegin(), order.rend(), 0);
  return {call[0].permute(order)};
}

Values LowerTranspose(Emitter& emit) {
  const Ints* order = emit.node().Find<Ints>("perm");
  return order != nullptr ? Values{emit.Aten("aten::permute", {emit.Input(0), *order})} : Values();
}

Values LowerConcat(Emitter& emit) {
  return {emit.AtenOnList("aten::cat", {}, {emit.node().Get<int64_t>("axis")})};
}

Tensors Split(const Call& call) {
  return call[0].split_with_sizes(call.Sizes(1), call.node.Int("axis", 0));
}

Values LowerSplit(Emitter& emit) {
  const Node& node = emit.node();
  const int64_t axis = node.Int("axis", 0);
  std::optional<Ints> sizes = emit.ConstantInts(1);
  if (const Ints* attribute = node.Find<Ints>("split")) sizes = *attribute;
  if (sizes) return emit.Unpack(emit.Aten("aten::split_with_sizes", {emit.Input(0), *sizes, axis}));
  if (node.HasInput(1)) return {};
  return emit.Unpack(emit.Aten("aten::chunk", {emit.Input(0), std::ssize(node.outputs), axis}));
}

struct AxisSlice {
  int64_t axis, start, end, step;
};

// Empty lists of axes and steps mean the defaults.
std::vector<AxisSlice> SlicesOf(const Ints& starts, const Ints& ends, const Ints& axes,
                                const Ints& steps) {
  constexpr int64_t kLongestStep = int64_t{1} << 40;
  std::vector<AxisSlice> slices;
  slices.reserve(starts.size());
  for (int64_t i = 0; i < std::ssize(starts); ++i) {
    slices.push_back({axes.empty() ? i : axes.at(i), starts[i], ends.at(i),
                      steps.empty() ? 1 : std::clamp(steps.at(i), -kLongestStep, kLongestStep)});
  }
  return slices;
}

at::Tensor SliceBackwards(const at::Tensor& input, const AxisSlice& slice) {
  const int64_t length = input.size(slice.axis);
  if (length == 0) return input;
  const auto place = [&](int64_t index, int64_t lowest) {
    return std::clamp(index < 0 ? index + length : index, lowest, length - 1);
  };
  return input.slice(slice.axis, place(slice.end, -1) + 1, place(slice.start, 0) + 1)
      .flip(slice.axis)
      .slice(slice.axis, 0, length, -slice.step);
}

Tensors Slice(const Call& call) {
  const auto optional = [&](size_t index) {
    return call.Has(index) ? call.Integers(index) : Ints();
  };
  at::Tensor result = call[0];
  for (const AxisSlice& slice :
       SlicesOf(call.Integers(1), call.Integers(2), optional(3), optional(4))) {
    result = slice.step < 0 ? SliceBackwards(result, slice)
                            : result.slice(slice.axis, slice.start, slice.end, slice.step);
  }
  return {result};
}

Values LowerSlice(Emitter& emit) {
  std::array<Ints, 4> lists;
  for (size_t i = 0; i < lists.size(); ++i) {
    if (emit.node().HasInput(i + 1) && emit.Constant(i + 1) == nullptr) return {};
    lists.at(i) = emit.ConstantInts(i + 1).value_or(Ints());
  }
  Emitter::Value result = emit.Input(0);
  for (const auto& [axis, start, end, step] : std::apply(SlicesOf, lists)) {
    if (step < 0) return {};
    result = emit.Aten("aten::slice", {result, axis, start, end, step});
  }
  return {result};
}

// A copy, since a view could be of any size and still cost no memory.
Tensors Expand(const Call& call) {
  return {call[0].expand(at::infer_size(call[0].sizes(), call.Sizes(1))).contiguous()};
}

Tensors Tile(const Call& call) {
  const Ints repeats = call.Sizes(1);
  for (int64_t axis = 0; axis < std::ssize(repeats); ++axis) {
    const double length = static_cast<double>(repeats[axis]) * call[0].size(axis);
    if (std::abs(length) > 1e15) throw BadGraph("{} is no size", length);
  }
  return {call[0].repeat(repeats)};
}

// Where each element of a padded axis comes from.
at::Tensor PaddingSources(const at::Tensor& places, int64_t length, const std::string& mode) {
  const int64_t last = length - 1;
  if (mode == "edge" || length <= 1) return places.clamp(0, last);
  if (mode == "wrap") return places.remainder(length);
  if (mode != "reflect") throw BadGraph("its mode is unknown");
  return places.add(last).remainder(2 * last).sub(last).abs();
}

// Negative padding crops.
at::Tensor PadAxis(const Call& call, const at::Tensor& input, int64_t axis, int64_t before,
                   int64_t after) {
  const std::string mode = call.node.Text("mode", "constant");
  const int64_t length = input.size(axis) + before + after;
  const int64_t first = std::max<int64_t>(-before, 0);
  const int64_t end = std::max(input.size(axis) + std::min<int64_t>(after, 0), first);
  const at::Tensor kept = input.slice(axis, first, end);
  const int64_t lead = std::max<int64_t>(std::min(before, length), 0);
  if (mode != "constant") {
    const at::Tensor places = at::arange(-lead, length - lead, input.options().dtype(at::kLong));
    return kept.index_select(axis, PaddingSources(places, kept.size(axis), mode));
  }
  Ints last_axis_first(2 * (input.dim() - 1 - axis));
  last_axis_first.insert(last_axis_first.end(), {lead, length - lead - kept.size(axis)});
  const bool has_value = call.Has(2) && call[2].numel() > 0;
  return at::constant_pad_nd(kept, last_axis_first, has_value ? call[2].item() : 0);
}

Tensors Pad(const Call& call) {
  const Ints pads = call.Sizes(1);
  const int64_t count = std::ssize(pads) / 2;
  at::Tensor result = call[0];
  for (int64_t i = 0; i < count; ++i) {
    if (pads[i] == 0 && pads[count + i] == 0) continue;
    const int64_t axis = AxisOf(call.Has(3) ? call.Integers(3).at(i) : i, result.dim());
    result = PadAxis(call, result, axis, pads[i], pads[count + i]);
  }
  return {result};
}

int64_t BlockSize(const Call& call) {
  const int64_t block = call.node.Get<int64_t>("blocksize");
  if (block < 1 || block > 1024 || call[0].dim() != 4) throw BadGraph("its blocks do not fit");
  return block;
}

Tensors DepthToSpace(const Call& call) {
  const int64_t block = BlockSize(call);
  const bool depth_first = call.node.Text("mode", "DCR") == "DCR";
  const at::Tensor blocks =
      depth_first ? call[0].unflatten(1, {block, block, -1}).permute({0, 3, 4, 1, 5, 2})
                  : call[0].unflatten(1, {-1, block, block}).permute({0, 1, 4, 2, 5, 3});
  return {blocks.flatten(4, 5).flatten(2, 3)};
}

Tensors SpaceToDepth(const Call& call) {
  const int64_t block = BlockSize(call);
  const at::Tensor blocks = call[0].unflatten(3, {-1, block}).unflatten(2, {-1, block});
  return {blocks.permute({0, 3, 5, 1, 2, 4}).flatten(1, 3)};
}

Tensors Trilu(const Call& call) {
  const int64_t diagonal = call.Has(1) ? call.Sizes(1).at(0) : 0;
  return {call.node.Int("upper", 1) != 0 ? call[0].triu(diagonal) : call[0].tril(diagonal)};
}

}  // namespace

std::vector<Operator> ShapeOperators() {
  return {
      {.name = "Shape", .lowering = LowerShape, .changes_type = true},
      {.name = "Size", .lowering = LowerSize, .changes_type = true},
      {.name = "ConstantOfShape",
       .kernel = ConstantOfShape,
       .host_inputs = kInputs<0>,
       .changes_type = true},
      {"Range", Range, nullptr, kInputs<0, 1, 2>},
      {"Reshape", Reshape, LowerReshape, kInputs<1>},
      {"Flatten", Flatten},
      {"Squeeze", Squeeze, nullptr, kInputs<1>},
      {"Unsqueeze", Unsqueeze, nullptr, kInputs<1>},
      {"Transpose", ReverseAxes, LowerTranspose},
      {.name = "Concat", .lowering = LowerConcat, .is_layer = true},
      {.name = "Split",
       .kernel = Split,
       .lowering = LowerSplit,
       .host_inputs = kInputs<1>,
       .is_layer = true},
      {"Slice", Slice, LowerSlice, kInputs<1, 2, 3, 4>},
      {"Expand", Expand, nullptr, kInputs<1>},
      {"Tile", Tile, nullptr, kInputs<1>},
      {"Pad", Pad, nullptr, kInputs<1, 2, 3>},
      {"DepthToSpace", DepthToSpace},
      {"SpaceToDepth", SpaceToDepth},
      {"Trilu", Trilu, nullptr, kInputs<1>},
  };
}

}  // namespace boxserve::onnx
