#pragma once

#include <vector>

#include "core/api/request.h"
#include "core/image/image.h"

namespace boxserve {

struct Window {
  int x = 0;
  int y = 0;
  Size size;
};

// Tiles of one size that cover the image, or none if one would. An image turned on its side gets
// as many. Throws Error for bad options, or more than `most` tiles.
std::vector<Window> PlanTiles(Size image, const Tiling& tiling, int native_side, int most);

Image Crop(const Image& image, const Window& window);

}  // namespace boxserve
