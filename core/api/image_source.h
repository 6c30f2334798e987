#pragma once

#include <string_view>
#include <variant>

#include "core/api/size.h"

namespace boxserve {

enum class PixelFormat {
  kRgb,
  kBgr,
  kRgba,
  kBgra,
  kGray,
  kFloatPlanes,  // A tensor: the red, green and blue planes in turn, as floats from 0 to 1.
};

struct EncodedImage {
  std::string_view bytes;
};

struct RawImage {
  std::string_view pixels;
  Size size;
  PixelFormat format = PixelFormat::kRgb;
};

// An image as a caller sends it. It borrows its bytes.
using ImageSource = std::variant<EncodedImage, RawImage>;

}  // namespace boxserve
