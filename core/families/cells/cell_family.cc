#include "core/families/cells/cell_family.h"

#include <ATen/ops/empty.h>

namespace boxserve {

at::Tensor CellsOf(Size input, int coarsest) {
  std::vector<float> values;
  for (int stride = kFinestCell; stride <= coarsest; stride *= 2) {
    for (int row = 0; row < input.height / stride; ++row) {
      for (int column = 0; column < input.width / stride; ++column) {
        for (const int value : {column, row, stride}) values.push_back(static_cast<float>(value));
      }
    }
  }
  const at::Tensor cells = at::empty({std::ssize(values) / 3, 3}, at::kFloat);
  std::ranges::copy(values, cells.data_ptr<float>());
  return cells;
}

void CellFamily::DecodeInPlace(const at::Tensor& head, Size input) const {
  const at::Tensor cells = CellsOf(input, coarsest_).to(head.device());
  const at::Tensor corners = cells.slice(1, 0, 2);
  const at::Tensor strides = cells.slice(1, 2);
  head.slice(2, 0, 2).add_(corners).mul_(strides);
  const at::Tensor sizes = head.slice(2, 2, 4);
  sizes.copy_(sizes.contiguous().exp_().mul_(strides));  // exp is vectorised only if contiguous.
  if (spec.keypoint_count == 0) return;
  head.slice(2, FirstLandmark()).add_(corners.repeat({1, spec.keypoint_count})).mul_(strides);
}

Detections CellFamily::ToDetections(const at::Tensor& rows, const Input& input) const {
  // Both libraries divide both axes by one ratio, whatever the resized image was truncated to.
  const Size size = input.image.size;
  const double ratio = RatioFor(size);
  const Mapping from_fractions = {{.size = {1, 1}}, input.original};
  const auto point_at = [&](const float* xy) {
    return Keypoint{from_fractions.X(static_cast<float>(xy[0] / (size.width * ratio))),
                    from_fractions.Y(static_cast<float>(xy[1] / (size.height * ratio)))};
  };
  Detections found;
  for (int64_t i = 0; i < rows.size(0); ++i) {
    const float* row = rows.const_data_ptr<float>() + i * rows.size(1);
    const Keypoint first = point_at(row);
    const Keypoint last = point_at(row + 2);
    found.push_back({{first.x, first.y, last.x, last.y}, row[4], static_cast<int>(row[5])});
    for (int64_t at = 6; at < rows.size(1); at += 2) {
      found.back().keypoints.push_back(point_at(row + at));
    }
  }
  return found;
}

std::vector<Reading> CellFamily::Read(const c10::IValue& output, Inputs inputs,
                                      ops::Placement* placement) const {
  const at::Tensor head = HeadOf(output);
  if (coarsest_ > 0) DecodeInPlace(head, inputs[0]->shape);
  const std::vector<KeptRows> kept = SuppressAnchors(
      head, {.has_objectness = true, .classes = spec.class_count}, inputs, placement);
  std::vector<Reading> readings(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    readings[i].found = {ToDetections(kept[i].values, *inputs[i]), kept[i].truncated};
  }
  return readings;
}

Sample CellFamily::SampleOf(const c10::IValue& output, int index) const {
  const at::Tensor own = OnHost(HeadOf(output)[index]);
  // As logits, so that every cell counts. Few of the probabilities are far from zero.
  const at::Tensor scores = own.slice(1, 4, FirstLandmark()).clamp(1e-12, 0.9999).logit();
  return {.dense = {Values(own.slice(1, 0, 2)), Values(own.slice(1, 2, 4)), Values(scores),
                    Values(own.slice(1, FirstLandmark()))}};
}

}  // namespace boxserve
