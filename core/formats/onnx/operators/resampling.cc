#include <ATen/ops/arange.h>
#include <ATen/ops/grid_sampler.h>
#include <ATen/ops/where.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/formats/onnx/operators/operator.h"

namespace boxserve::onnx {
namespace {

struct ResizedAxis {
  int64_t axis = 0;
  int64_t from = 0;  // Lengths.
  int64_t to = 0;
  double scale = 1;
  double crop_start = 0;  // As fractions of the input.
  double crop_end = 1;
};

std::string TransformationOf(const Node& node) {
  return node.Text("coordinate_transformation_mode", "half_pixel");
}

int64_t ResizedLength(double length) {
  if (!(length >= 0 && length < 1e12)) throw BadGraph("{} is no size", length);
  return static_cast<int64_t>(length);
}

void KeepAspectRatio(const std::string& policy, std::vector<ResizedAxis>& axes) {
  if (policy == "stretch" || axes.empty()) return;
  const auto [least, most] = std::ranges::minmax(axes, {}, &ResizedAxis::scale);
  for (ResizedAxis& one : axes) {
    one.scale = policy == "not_larger" ? least.scale : most.scale;
    one.to = ResizedLength(one.scale * static_cast<double>(one.from) + 0.5);
  }
}

std::vector<ResizedAxis> ResizedAxes(const Call& call) {
  Ints all(call[0].dim());
  std::iota(all.begin(), all.end(), 0);
  const Ints listed = call.node.GetOr("axes", all);
  const bool has_sizes = call.Has(3) && call[3].numel() > 0;
  const bool crops = TransformationOf(call.node) == "tf_crop_and_resize";
  std::vector<ResizedAxis> axes;
  for (int64_t i = 0; i < std::ssize(listed); ++i) {
    ResizedAxis one = {.axis = AxisOf(listed[i], call[0].dim()), .from = call[0].size(listed[i])};
    if (crops) {
      one.crop_start = call[1][i].item<double>();
      one.crop_end = call[1][std::ssize(listed) + i].item<double>();
    }
    const auto from = static_cast<double>(one.from);
    one.scale = has_sizes ? call[3][i].item<double>() / from : call[2][i].item<double>();
    one.to = ResizedLength(has_sizes ? call[3][i].item<double>() : one.scale * from);
    axes.push_back(one);
  }
  if (has_sizes) KeepAspectRatio(call.node.Text("keep_aspect_ratio_policy", "stretch"), axes);
  return axes;
}

// Where in the input each element of the output lies.
at::Tensor SourcePlaces(const std::string& transformation, const ResizedAxis& one) {
  const at::Tensor out = at::arange(one.to, at::kDouble);
  const auto from = static_cast<double>(one.from);
  at::Tensor by_centres = out.add(0.5).div(one.scale).sub(0.5);
  if (transformation == "half_pixel") return by_centres;
  if (transformation == "asymmetric") return out.div(one.scale);
  if (transformation == "pytorch_half_pixel") return one.to > 1 ? by_centres : out;
  if (transformation == "tf_half_pixel_for_nn") return by_centres.add(0.5);
  if (transformation == "half_pixel_symmetric") {
    return by_centres.add((from - static_cast<double>(one.to) / one.scale) / 2);
  }
  if (transformation == "align_corners") {
    return one.to > 1 ? out.mul(from - 1).div(one.to - 1) : out;
  }
  if (transformation != "tf_crop_and_resize") throw BadGraph("its transformation is unknown");
  const at::Tensor along = one.to > 1 ? out.div(one.to - 1) : out.add(0.5);
  return along.mul(one.crop_end - one.crop_start).add(one.crop_start).mul(from - 1);
}

at::Tensor NearestTo(const at::Tensor& places, const std::string& rounding) {
  if (rounding == "floor") return places.floor();
  if (rounding == "ceil") return places.ceil();
  if (rounding == "round_prefer_ceil") return places.add(0.5).floor();
  if (rounding != "round_prefer_floor") throw BadGraph("its nearest_mode is unknown");
  return places.sub(0.5).ceil();
}

// Keys' cubic, of distances that are not negative.
at::Tensor CubicWeights(const at::Tensor& d, double a) {
  const at::Tensor inner = d.mul(a + 2).sub(a + 3).mul(d).mul(d).add(1);
  const at::Tensor outer = d.sub(5).mul(d).add(8).mul(d).sub(4).mul(a);
  return at::where(d.le(1), inner, outer).masked_fill_(d.ge(2), 0);
}

// The weights are worked out on the host, since they follow from shapes alone.
at::Tensor ResizeAxis(const Call& call, const at::Tensor& input, const ResizedAxis& one,
                      const at::Tensor& places) {
  const Node& node = call.node;
  const auto pick = [&](const at::Tensor& indices) {
    const at::Tensor inside = indices.nan_to_num().clamp(0, one.from - 1).to(at::kLong);
    return input.index_select(one.axis, Upload(inside, call.device));
  };
  const std::string mode = node.Text("mode", "nearest");
  if (mode == "nearest")
    return pick(NearestTo(places, node.Text("nearest_mode", "round_prefer_floor")));
  if (mode != "linear" && mode != "cubic") throw BadGraph("its mode is unknown");

  const double narrowing = node.Flag("antialias") ? std::min(one.scale, 1.0) : 1;
  const int64_t reach = ResizedLength(std::ceil((mode == "cubic" ? 2 : 1) / narrowing));
  const at::Tensor taps =
      places.floor().add(at::arange(1 - reach, reach + 1, at::kDouble).unsqueeze(1));
  const at::Tensor distances = taps.sub(places).abs().mul(narrowing);
  at::Tensor weights = mode == "cubic"
                           ? CubicWeights(distances, node.Number("cubic_coeff_a", -0.75))
                           : distances.neg().add(1).clamp_min(0);
  if (node.Flag("exclude_outside"))
    weights.masked_fill_(taps.lt(0).logical_or(taps.ge(one.from)), 0);
  weights = Upload(weights.div(weights.sum(0)).to(at::kFloat), call.device);

  const auto term = [&](int64_t tap) {
    return pick(taps[tap]).mul(weights[tap].view(Along(one.axis, input.dim())));
  };
  at::Tensor sum = term(0);
  for (int64_t tap = 1; tap < 2 * reach; ++tap) sum.add_(term(tap));
  return sum;
}

Tensors Resize(const Call& call) {
  const std::string transformation = TransformationOf(call.node);
  at::Tensor result = call[0];
  for (const ResizedAxis& one : ResizedAxes(call)) {
    if (one.scale == 1 && one.crop_start == 0 && one.crop_end == 1) continue;
    const at::Tensor places = SourcePlaces(transformation, one);
    result = ResizeAxis(call, result, one, places);
    if (transformation != "tf_crop_and_resize") continue;
    const at::Tensor outside = places.lt(0).logical_or(places.gt(one.from - 1));
    result.masked_fill_(Upload(outside, call.device).view(Along(one.axis, result.dim())),
                        call.node.Number("extrapolation_value", 0));
  }
  return {result.is_floating_point() == call[0].is_floating_point()
              ? result
              : result.round().to(call[0].dtype())};
}

// Repeating each pixel a whole number of times, as a detector's neck does.
Emitter::Values LowerResize(Emitter& emit) {
  const Node& node = emit.node();
  const std::string rounding = node.Text("nearest_mode", "round_prefer_floor");
  const bool repeats =
      TransformationOf(node) == "asymmetric"
          ? rounding == "floor"
          : TransformationOf(node) == "half_pixel" && rounding.starts_with("round");
  const at::Tensor* scales = emit.Constant(2);
  if (node.Text("mode", "nearest") != "nearest" || !repeats || node.attributes.contains("axes") ||
      scales == nullptr || scales->sizes() != at::IntArrayRef{4}) {
    return {};
  }
  const auto scale = [&](int axis) { return (*scales)[axis].item<double>(); };
  const bool is_power_of_two = scale(2) == 2 || scale(2) == 4 || scale(2) == 8;
  if (scale(0) != 1 || scale(1) != 1 || scale(2) != scale(3) || !is_power_of_two) return {};
  return {emit.Aten("aten::upsample_nearest2d",
                    {emit.Input(0), c10::IValue(), std::vector<double>(2, scale(2))})};
}

Tensors GridSample(const Call& call) {
  // LibTorch's numbers. Opset 20 dropped the "bi".
  static const std::map<std::string, int64_t> kModes = {
      {"linear", 0}, {"bilinear", 0}, {"nearest", 1}, {"cubic", 2}, {"bicubic", 2}};
  static const std::map<std::string, int64_t> kPaddings = {
      {"zeros", 0}, {"border", 1}, {"reflection", 2}};
  const auto mode = kModes.find(call.node.Text("mode", "linear"));
  const auto padding = kPaddings.find(call.node.Text("padding_mode", "zeros"));
  if (mode == kModes.end() || padding == kPaddings.end()) throw BadGraph("its mode is unknown");
  return {at::grid_sampler(call[0], call[1], mode->second, padding->second,
                           call.node.Flag("align_corners"))};
}

}  // namespace

std::vector<Operator> ResamplingOperators() {
  return {
      {.name = "Resize",
       .kernel = Resize,
       .lowering = LowerResize,
       .host_inputs = kInputs<1, 2, 3>,
       .is_layer = true},
      {"GridSample", GridSample},
  };
}

}  // namespace boxserve::onnx
