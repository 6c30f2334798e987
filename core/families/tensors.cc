#include "core/families/tensors.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <functional>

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

}  // namespace boxserve
