#pragma once

#include <vector>

#include "core/api/detection.h"
#include "core/api/oriented_box.h"

// Masks as polygons, which is how datasets hold them.
namespace boxserve::cli {

using Contour = std::vector<Point>;

// A polygon for each separate piece of the mask, in the image's pixels, along their edges to within
// a pixel. A hole is joined to its piece by a cut of no width. Specks of a pixel are left out.
std::vector<Contour> ContoursOf(const Mask& mask);

// One polygon that covers them all, by such cuts.
Contour JoinContours(std::vector<Contour> contours);

}  // namespace boxserve::cli
