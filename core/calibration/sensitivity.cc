#include "core/calibration/sensitivity.h"

#include <algorithm>
#include <numeric>

namespace boxserve {
namespace {

// The time of a multiplication, beside that of a direct one in fp32. They are estimates, so that a
// calibration is the same on any machine.
constexpr double kInt8Time = 0.3;
constexpr double kWinogradTime = 0.5;

double ExtraTimeInFp32(const MeasuredLayer& layer) {
  const bool winograd = conv::Convolution::Choose(layer.shape) == conv::Algorithm::kWinograd;
  const bool saves_much = winograd && layer.shape.window.x.stride == 1;
  return layer.products * ((saves_much ? kWinogradTime : 1) - kInt8Time);
}

}  // namespace

Calibration WithoutSensitiveLayers(std::span<const MeasuredLayer> layers,
                                   std::span<const double> harm) {
  // A layer keeps fp32 if its share of the harm is this many times the share of time that it adds,
  constexpr double kLeastGain = 4;
  // until the network has become this much slower.
  constexpr double kMostSlowing = 0.1;

  double total_time = 0;
  for (const MeasuredLayer& layer : layers) total_time += kInt8Time * layer.products;
  const double total_harm = std::reduce(harm.begin(), harm.end());
  const auto slowing = [&](size_t i) { return ExtraTimeInFp32(layers[i]) / total_time; };
  const auto gain = [&](size_t i) { return harm[i] > 0 ? harm[i] / total_harm / slowing(i) : 0; };
  std::vector<size_t> order(layers.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), gain);

  std::vector<bool> sensitive(layers.size());
  double spent = 0;
  for (const size_t i : order) {
    sensitive[i] = gain(i) >= kLeastGain && spent + slowing(i) <= kMostSlowing;
    if (sensitive[i]) spent += slowing(i);
  }
  Calibration calibration;
  for (size_t i = 0; i < layers.size(); ++i) {
    if (!sensitive[i]) calibration.push_back(layers[i].calibrated);
  }
  return calibration;
}

}  // namespace boxserve
