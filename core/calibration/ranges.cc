#include "core/calibration/ranges.h"

#include <algorithm>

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

// Each channel's range follows from that channel alone. So the layers that read one map agree on
// its scales, and it can be kept in bytes.
void LeaveRoom(CalibratedLayer& layer) {
  const float kRoom = getenv("ROOM") ? atof(getenv("ROOM")) : 1.1F;  // For photos that were not seen.
  const std::optional<float> top = TopOfImage(layer);
  for (float& lowest : layer.lowest) lowest = top ? 0 : lowest * kRoom;
  for (float& highest : layer.highest) highest = top.value_or(highest * kRoom);
}

}  // namespace

void RangeRecorder::Add(const fusion::LayerSighting& sighting) {
  const CalibratedLayer& seen = sighting.input;
  auto record = std::ranges::find_if(
      records_, [&](const Record& one) { return one.layer.calibrated.key.Matches(seen.key); });
  if (record == records_.end()) record = records_.insert(record, {{seen, sighting.shape}});
  ++record->sightings;
  const conv::ConvolutionShape& shape = sighting.shape;
  record->layer.products += static_cast<double>(sighting.output_pixels) * shape.window.taps() *
                            shape.in_channels * shape.out_channels;
  CalibratedLayer& all = record->layer.calibrated;
  for (size_t c = 0; c < seen.lowest.size(); ++c) {
    all.lowest[c] = std::min(all.lowest[c], seen.lowest[c]);
    all.highest[c] = std::max(all.highest[c], seen.highest[c]);
    all.mean[c] += (seen.mean[c] - all.mean[c]) / static_cast<float>(record->sightings);
  }
}

std::vector<MeasuredLayer> RangeRecorder::Layers() const {
  std::vector<MeasuredLayer> layers;
  for (const Record& record : records_) {
    if (IsFinite(record.layer.calibrated)) LeaveRoom(layers.emplace_back(record.layer).calibrated);
  }
  return layers;
}

}  // namespace boxserve
