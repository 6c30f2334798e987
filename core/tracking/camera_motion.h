#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/api/detection.h"
#include "core/image/image.h"

namespace boxserve {

// A small grey copy of a frame, which is enough to see the camera move.
struct Thumbnail {
  Size size;
  std::vector<uint8_t> grey;
};

Thumbnail MakeThumbnail(const Image& image);

// In pixels of the frame.
struct Shift {
  float x = 0, y = 0;
};

// How far the background has moved between two frames of size `frame`, up to about a sixth of
// them. It leaves out what `objects` cover in the later one. Where the background does not
// agree on one shift, as in a zoom, a cut or a plain wall, it is zero.
Shift BackgroundShift(const Thumbnail& before, const Thumbnail& now, Size frame,
                      std::span<const Box> objects);

}  // namespace boxserve
