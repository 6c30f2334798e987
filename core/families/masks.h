#pragma once

#include "core/api/detection.h"
#include "core/families/geometry.h"

namespace boxserve {

// A soft mask that covers the whole of a network's input, at any resolution.
struct MaskPlane {
  const float* values = nullptr;
  Size size;
  Size input;
  float threshold = 0;
};

// Samples `plane` bilinearly at each pixel of the original image that lies within `box`.
Mask RasteriseMask(const MaskPlane& plane, const Mapping& mapping, const Box& box);

}  // namespace boxserve
