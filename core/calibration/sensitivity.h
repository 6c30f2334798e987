#pragma once

#include <span>

#include "core/calibration/ranges.h"

namespace boxserve {

// The layers to run in int8, given the harm that each does when it alone is rounded. Those are left
// out that do the most harm for the time that they save.
Calibration WithoutSensitiveLayers(std::span<const MeasuredLayer> layers,
                                   std::span<const double> harm);

}  // namespace boxserve
