#include "core/families/tensors.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <functional>

#include "kernels/kernels.h"

namespace boxserve {

at::Tensor HostPixels(const Image& image) {
  return at::from_blob(image.rgb.get(), {image.size.height, image.size.width, 3}, at::kByte);
}

std::vector<at::Tensor> PixelsAt(const Destination& destination, Inputs inputs) {
  std::vector<at::Tensor> images;
  images.reserve(inputs.size());
  for (const Input* input : inputs) {
    const at::Tensor host = HostPixels(input->image);
    images.push_back(destination.accelerator != nullptr ? destination.accelerator->Upload(host)
                                                        : host);
  }
  return images;
}

at::Tensor Planes(const at::Tensor& pixels, Color color) {
  const at::Tensor planes = pixels.permute({2, 0, 1});
  return (color == Color::kBgr ? planes.flip(0) : planes)
      .to(at::kFloat, false, false, at::MemoryFormat::Contiguous);
}

at::Tensor EmptyBatch(const Destination& destination, int64_t count, Size shape) {
  const Accelerator* accelerator = destination.accelerator;
  const c10::Device device = accelerator != nullptr ? accelerator->torch_device() : c10::kCPU;
  const at::Tensor batch = at::empty(
      {destination.batch_size, 3, shape.height, shape.width}, at::dtype(at::kFloat).device(device),
      destination.channels_last ? at::MemoryFormat::ChannelsLast : at::MemoryFormat::Contiguous);
  if (count < destination.batch_size) batch.slice(0, count).zero_();
  return batch;
}

void LetterboxAt(const Destination& destination, const Image& image,
                 const ops::LetterboxWindow& window, Color color, const at::Tensor& planes,
                 std::vector<at::Tensor>& uploads) {
  const at::Tensor pixels = HostPixels(image);
  const bool swap = color == Color::kBgr;
  if (destination.accelerator == nullptr) {
    ops::Letterbox(nullptr, pixels, window, swap, planes);
  } else if (pixels.nbytes() <= planes.nbytes()) {
    uploads.push_back(destination.accelerator->Upload(pixels));
    ops::Letterbox(destination.placement, uploads.back(), window, swap, planes);
  } else {
    // Shrinking reads only a few of a large image's pixels, so the rest need not be uploaded.
    const Size shape = {static_cast<int>(planes.size(2)), static_cast<int>(planes.size(1))};
    const at::Tensor shrunk = EmptyBatch({.channels_last = destination.channels_last}, 1, shape)[0];
    ops::Letterbox(nullptr, pixels, window, swap, shrunk);
    uploads.push_back(destination.accelerator->Upload(shrunk));
    planes.copy_(uploads.back());
  }
}

at::Tensor GreyBatch(int count, Size shape) {
  return EmptyBatch({.batch_size = count}, count, shape).fill_(0.5);
}

at::Tensor OnHost(const at::Tensor& tensor) { return tensor.cpu().to(at::kFloat).contiguous(); }

std::vector<float> Values(const at::Tensor& tensor) {
  const at::Tensor host = OnHost(tensor);
  return {host.const_data_ptr<float>(), host.const_data_ptr<float>() + host.numel()};
}

std::vector<at::Tensor> TensorsIn(const c10::IValue& value) {
  if (value.isTensor()) return {value.toTensor()};
  std::vector<at::Tensor> tensors;
  const auto add = [&](const c10::IValue& item) {
    std::ranges::move(TensorsIn(item), std::back_inserter(tensors));
  };
  if (value.isTuple()) std::ranges::for_each(value.toTupleRef().elements().asArrayRef(), add);
  if (value.isList()) std::ranges::for_each(value.toListRef(), add);
  if (value.isGenericDict()) {
    for (const auto& entry : value.toGenericDict()) add(entry.value());
  }
  return tensors;
}

std::string DescribeShapes(const c10::IValue& value) {
  std::vector<std::string> shapes;
  for (const at::Tensor& tensor : TensorsIn(value)) {
    shapes.push_back(fmt::format("[{}]", fmt::join(tensor.sizes().vec(), ", ")));
  }
  return shapes.empty() ? "no tensor" : fmt::format("{}", fmt::join(shapes, ", "));
}

at::Tensor Member(const c10::IValue& dictionary, const char* key) {
  const auto members = dictionary.toGenericDict();
  const auto found = members.find(key);
  return found != members.end() ? found->value().toTensor() : at::Tensor();
}

Sample BestScores(const at::Tensor& scores) {
  constexpr size_t kKept = 20;
  std::vector<float> best = Values(scores.nan_to_num());
  std::ranges::sort(best, std::greater());
  best.resize(kKept);
  return {.best_scores = std::move(best)};
}

Picks PickRows(const at::Tensor& scores, const at::Tensor& classes, const DetectParams& params,
               std::optional<int> model_limit) {
  const std::vector<float> score_of = Values(scores);
  const std::vector<float> class_of = Values(classes);
  std::vector<Pick> picks;
  for (int64_t row = 0; row < std::ssize(score_of); ++row) {
    const Pick pick = {row, score_of[row], static_cast<int>(class_of.at(row))};
    if (params.Wants(pick.score, pick.class_id)) picks.push_back(pick);
  }
  std::ranges::stable_sort(picks, std::greater(), &Pick::score);
  // If the model filled its own list with scores that are wanted, the next may have been too.
  const auto wanted = [&](float score) { return score > params.min_score; };
  const bool model_full = model_limit && std::ranges::count_if(score_of, wanted) >= *model_limit;
  const bool too_many = std::ssize(picks) > params.max_detections;
  if (too_many) picks.resize(params.max_detections);
  return {std::move(picks), model_full || too_many};
}

std::vector<KeptRows> SuppressAnchors(const at::Tensor& head, const ops::YoloLayout& layout,
                                      Inputs inputs, ops::Placement* placement) {
  std::vector<std::vector<uint8_t>> wanted(inputs.size());
  std::vector<std::vector<float>> min_scores(inputs.size());
  std::vector<ops::YoloFilter> filters;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const DetectParams& params = inputs[i]->params;
    if (!params.classes.empty()) wanted[i].resize(layout.classes);
    for (const int id : params.classes) wanted[i].at(id) = 1;
    if (!params.class_min_scores.empty()) {
      for (int id = 0; id < layout.classes; ++id) min_scores[i].push_back(params.MinScoreOf(id));
    }
    // One more than is asked for shows whether the limit cuts any.
    const int most = std::min(params.max_detections, kernels::kMaxYoloCandidates) + 1;
    filters.push_back(
        {params.min_score, params.nms_iou, most, wanted[i], min_scores[i], params.agnostic_nms});
  }
  const std::vector<at::Tensor> found = ops::YoloDetect(placement, head, layout, filters);
  std::vector<KeptRows> kept;
  for (int64_t i = 0; i < std::ssize(inputs); ++i) {
    const int most = inputs[i]->params.max_detections;
    const bool truncated =
        found[i].size(0) > most || ops::HasTooManyCandidates(head[i], layout, filters[i]);
    kept.push_back({found[i].slice(0, 0, most), truncated});
  }
  return kept;
}

}  // namespace boxserve
