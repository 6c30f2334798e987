#include "core/families/yolo/yolo_grey.h"

namespace boxserve {

Image InGrey(const Image& image) {
  // BT.601's 0.299, 0.587 and 0.114, in 15 bits.
  constexpr int kRed = 9798;
  constexpr int kGreen = 19235;
  constexpr int kBlue = 3735;
  constexpr int kBits = 15;
  Image grey = Image::Allocate(image.size);
  const uint8_t* from = image.rgb.get();
  uint8_t* to = grey.rgb.get();
  for (int64_t left = image.size.pixels(); left > 0; --left, from += 3, to += 3) {
    const int sum = from[0] * kRed + from[1] * kGreen + from[2] * kBlue;
    to[0] = to[1] = to[2] = static_cast<uint8_t>((sum + (1 << (kBits - 1))) >> kBits);
  }
  return grey;
}

at::Tensor FirstChannels(const at::Tensor& batch, int channels) {
  return channels == batch.size(1) ? batch : batch.narrow(1, 0, channels).contiguous();
}

}  // namespace boxserve
