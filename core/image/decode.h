#pragma once

#include "core/api/image_source.h"
#include "core/image/image.h"

namespace boxserve {

// The size as stored, before any rotation, from the header alone. It allocates nothing of that
// size and is quick enough for a network thread. Throws INVALID_ARGUMENT.
Size ProbeImage(const ImageSource& source);

// The upright image, never of more pixels than ProbeImage promised. Throws INVALID_ARGUMENT.
Image DecodeImage(const ImageSource& source);

struct ReducedImage {
  Image image;
  Size full_size;  // Upright.
};

// The same, but a JPEG may come at a half, a quarter or an eighth of its size, as long as its
// longer side keeps at least `side` pixels. Zero reduces nothing. `core_to_spare` lets it use a
// second thread, and changes no pixel.
ReducedImage DecodeReduced(const ImageSource& source, int side, bool core_to_spare = false);

}  // namespace boxserve
