#include "core/calibration/ranges.h"

#include <algorithm>
#include <map>

namespace boxserve {
namespace {

bool IsFinite(const CalibratedLayer& layer) {
  const auto finite = [](float value) { return std::abs(value) < 1e20F; };
  return std::ranges::all_of(layer.lowest, finite) && std::ranges::all_of(layer.highest, finite) &&
         std::ranges::all_of(layer.mean, finite);
}

// An image that is fed from 0 to 1 or to 255 was bytes to begin with, and can stay exact.
std::optional<float> TopOfImage(const CalibratedLayer& layer) {
  if (layer.lowest.size() > 3 || std::ranges::min(layer.lowest) < 0) return std::nullopt;
  const float highest = std::ranges::max(layer.highest);
  for (const float top : {1.0F, 255.0F}) {
    if (highest <= top && highest > top / 2) return top;
  }
  return std::nullopt;
}

float MiddleOf(std::vector<float> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

}  // namespace

void RangeRecorder::Add(const fusion::LayerSighting& sighting) {
  const CalibratedLayer& input = sighting.input;
  auto record = std::ranges::find_if(
      records_, [&](const Record& one) { return one.seen.calibrated.key.Matches(input.key); });
  if (record == records_.end()) {
    record = records_.insert(record, {{input, sighting.shape}, input.lowest, input.highest});
  }
  ++record->sightings;
  const conv::ConvolutionShape& shape = sighting.shape;
  record->seen.products += static_cast<double>(sighting.output_pixels) * shape.window.taps() *
                           shape.in_channels * shape.out_channels;
  const auto average = [&](float& mean, float value) {
    mean += (value - mean) / static_cast<float>(record->sightings);
  };
  CalibratedLayer& all = record->seen.calibrated;
  for (size_t c = 0; c < input.lowest.size(); ++c) {
    all.lowest[c] = std::min(all.lowest[c], input.lowest[c]);
    all.highest[c] = std::max(all.highest[c], input.highest[c]);
    average(all.mean[c], input.mean[c]);
    average(record->usual_lowest[c], input.lowest[c]);
    average(record->usual_highest[c], input.highest[c]);
  }
}

// Cutting off a channel that has found its object costs far more than a coarser step. So a range
// grows by as much as the photos differed, and a channel that stayed quiet gets nearly what most
// need.
CalibratedLayer RangeRecorder::Record::WithRoom() const {
  CalibratedLayer layer = seen.calibrated;
  if (const std::optional<float> top = TopOfImage(layer)) {
    std::ranges::fill(layer.lowest, 0.0F);
    std::ranges::fill(layer.highest, *top);
    return layer;
  }
  for (size_t c = 0; c < layer.lowest.size(); ++c) {
    layer.lowest[c] += layer.lowest[c] - usual_lowest[c];
    layer.highest[c] += layer.highest[c] - usual_highest[c];
  }
  constexpr float kLeastShareOfMiddle = 0.7F;
  const float low = kLeastShareOfMiddle * MiddleOf(layer.lowest);
  const float high = kLeastShareOfMiddle * MiddleOf(layer.highest);
  for (float& lowest : layer.lowest) lowest = std::min(lowest, low);
  for (float& highest : layer.highest) highest = std::max(highest, high);
  return layer;
}

std::vector<MeasuredLayer> RangeRecorder::Layers() const {
  // The layers that read one channel have seen the very same values. They get one range for it, the
  // widest, so that it can be kept in bytes.
  using Channel = std::array<float, 4>;
  std::map<Channel, std::vector<std::pair<float*, float*>>> readers;
  std::vector<MeasuredLayer> layers;
  layers.reserve(records_.size());
  for (const Record& record : records_) {
    const CalibratedLayer& seen = record.seen.calibrated;
    if (!IsFinite(seen)) continue;
    CalibratedLayer& layer = layers.emplace_back(record.seen).calibrated = record.WithRoom();
    for (size_t c = 0; c < seen.lowest.size(); ++c) {
      readers[{seen.lowest[c], seen.highest[c], record.usual_lowest[c], record.usual_highest[c]}]
          .emplace_back(&layer.lowest[c], &layer.highest[c]);
    }
  }
  for (const auto& [channel, ranges] : readers) {
    float lowest = 0;
    float highest = 0;
    for (const auto& [low, high] : ranges) {
      lowest = std::min(lowest, *low);
      highest = std::max(highest, *high);
    }
    for (const auto& [low, high] : ranges) std::tie(*low, *high) = std::pair(lowest, highest);
  }
  return layers;
}

CalibratedLayer Narrowed(CalibratedLayer layer, float share) {
  for (size_t c = 0; c < layer.lowest.size(); ++c) {
    const float bound = share * std::max(layer.highest[c], -layer.lowest[c]);
    layer.lowest[c] = std::max(layer.lowest[c], -bound);
    layer.highest[c] = std::min(layer.highest[c], bound);
  }
  return layer;
}

}  // namespace boxserve
