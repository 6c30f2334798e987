// The two operators that run on our own kernels.
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/stack.h>

#include <cmath>

#include "core/formats/onnx/operators/operator.h"
#include "core/ops/operators.h"

namespace boxserve::onnx {
namespace {

// Otherwise a box is any two opposite corners.
at::Tensor OrderedCorners(const at::Tensor& boxes, bool is_centre_and_size) {
  const at::Tensor a = boxes.slice(-1, 0, 2);
  const at::Tensor b = boxes.slice(-1, 2);
  if (is_centre_and_size) return at::cat({a.sub(b.div(2)), a.add(b.div(2))}, -1);
  return at::cat({a.minimum(b), a.maximum(b)}, -1);
}

// Gives a row of image, class and box for each box that is kept.
Tensors NonMaxSuppression(const Call& call) {
  const at::Tensor& scores = call[1];
  if (scores.dim() != 3 || call[0].dim() != 3) throw BadGraph("its inputs must have three axes");
  const auto limit = [&](size_t index) {
    return call.Has(index) && call[index].numel() > 0 ? std::optional(call.Number(index))
                                                      : std::nullopt;
  };
  const double most = std::min(limit(2).value_or(0), static_cast<double>(scores.size(2)));
  Tensors rows = {scores.new_empty({0, 3}, at::kLong)};
  if (!(most >= 1)) return rows;

  const int64_t classes = scores.size(1);
  const at::Tensor boxes = OrderedCorners(call[0], call.node.Flag("center_point_box"));
  const Tensors kept = ops::BatchedNms(
      call.placement, boxes.unsqueeze(1).expand({-1, classes, -1, -1}).flatten(0, 1),
      scores.flatten(0, 1), std::nullopt, limit(3).value_or(0), limit(4),
      static_cast<int64_t>(most));
  for (int64_t list = 0; list < std::ssize(kept); ++list) {
    const at::Tensor& chosen = kept[list];
    if (chosen.numel() == 0) continue;
    rows.push_back(at::stack({chosen.new_full(chosen.sizes(), list / classes),
                              chosen.new_full(chosen.sizes(), list % classes), chosen},
                             1));
  }
  return {at::cat(rows)};
}

struct RoiPooling {
  explicit RoiPooling(const Node& node)
      : scale(node.Number("spatial_scale", 1)),
        height(node.Int("output_height", 1)),
        width(node.Int("output_width", 1)),
        samples(node.Int("sampling_ratio", 0)),
        aligned(node.opset >= 16 &&
                node.Text("coordinate_transformation_mode", "half_pixel") == "half_pixel") {
    if (std::min(height, width) < 1 || std::max({height, width, samples}) > 4096) {
      throw BadGraph("its sizes are out of range");
    }
  }

  // The two cells that each sample along one axis lies between, as [bins, 2 x samples], and their
  // weights.
  std::pair<at::Tensor, at::Tensor> Taps(double start, double end, int64_t bins,
                                         int64_t cells) const {
    const double span = aligned ? (end - start) * scale : std::max((end - start) * scale, 1.0);
    const double bin = span / static_cast<double>(bins);
    const double adaptive = bin > 1 ? std::min(std::ceil(bin), 4096.0) : 1;  // 1 for NaN too.
    const int64_t count = samples > 0 ? samples : static_cast<int64_t>(adaptive);
    const at::Tensor places = at::arange(bins * count, at::kFloat)
                                  .add(0.5)
                                  .mul(bin / static_cast<double>(count))
                                  .add(start * scale - (aligned ? 0.5 : 0));
    const at::Tensor counts = places.ge(-1).logical_and(places.le(cells));
    const at::Tensor inside = places.nan_to_num().clamp(0, cells - 1);
    const at::Tensor beyond = inside.frac();
    return {at::stack({inside.floor(), inside.ceil()}, 1).to(at::kLong).flatten(),
            at::stack({beyond.neg().add(1).mul(counts), beyond.mul(counts)}, 1).flatten()};
  }

  // ONNX takes the largest weighted neighbour of any sample. No detector is known to ask for it.
  at::Tensor Largest(const at::Tensor& map, const at::Tensor& box) const {
    const auto side = [&](int index) { return box[index].item<double>(); };
    const auto [rows, row_weights] = Taps(side(1), side(3), height, map.size(1));
    const auto [columns, column_weights] = Taps(side(0), side(2), width, map.size(2));
    return map.index_select(1, rows)
        .index_select(2, columns)
        .mul(row_weights.outer(column_weights))
        .unflatten(2, {width, -1})
        .unflatten(1, {height, -1})
        .amax({2, 4});
  }

  double scale;
  int64_t height, width, samples;
  bool aligned;
};

Tensors RoiAlign(const Call& call) {
  const RoiPooling pooling(call.node);
  if (call.node.Text("mode", "avg") == "avg") {
    const at::Tensor rois = at::cat({call[2].unsqueeze(1).to(call[1].dtype()), call[1]}, 1);
    return {ops::RoiAlign(call.placement, call[0], rois, pooling.scale, pooling.height,
                          pooling.width, pooling.samples, pooling.aligned)};
  }
  const at::Tensor maps = call[0].cpu();
  const at::Tensor boxes = call[1].cpu();
  const at::Tensor images = call[2].cpu();
  const at::Tensor pooled =
      maps.new_empty({boxes.size(0), maps.size(1), pooling.height, pooling.width});
  for (int64_t i = 0; i < boxes.size(0); ++i) {
    pooled[i].copy_(pooling.Largest(maps[images[i].item<int64_t>()], boxes[i]));
  }
  return {pooled.to(call.device)};
}

}  // namespace

std::vector<Operator> DetectionOperators() {
  return {
      {.name = "NonMaxSuppression",
       .kernel = NonMaxSuppression,
       .host_inputs = kInputs<2, 3, 4>,
       .changes_type = true},
      {"RoiAlign", RoiAlign},
  };
}

}  // namespace boxserve::onnx
