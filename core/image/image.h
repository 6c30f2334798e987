#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "core/api/size.h"

namespace boxserve {

// An upright image: 8-bit RGB, interleaved, with no padding between rows. Copies share pixels.
struct Image {
  Size size;
  std::shared_ptr<uint8_t[]> rgb;

  // The pixels start out undefined.
  static Image Allocate(Size size) {
    return {size, std::shared_ptr<uint8_t[]>(new uint8_t[static_cast<size_t>(size.pixels()) * 3])};
  }

  size_t bytes() const { return static_cast<size_t>(size.pixels()) * 3; }
};

}  // namespace boxserve
