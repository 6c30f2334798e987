// Shows test_pixels.py what the server would see: decode-image [WIDTH HEIGHT] <FILE >PPM.
#include <iostream>
#include <iterator>
#include <string>

#include "core/base/error.h"
#include "core/image/decode.h"
#include "core/image/resize.h"

int main(int argc, char** argv) {
  std::ios::sync_with_stdio(false);
  const std::string file(std::istreambuf_iterator<char>(std::cin), {});
  try {
    boxserve::Image image = boxserve::DecodeImage(boxserve::EncodedImage{file});
    if (argc == 3) image = ResizeLikePillow(image, {std::stoi(argv[1]), std::stoi(argv[2])});
    std::cout << "P6 " << image.size.width << ' ' << image.size.height << " 255\n";
    std::cout.write(reinterpret_cast<const char*>(image.rgb.get()),
                    static_cast<std::streamsize>(image.bytes()));
    return 0;
  } catch (const boxserve::Error& error) {
    std::cout << error.what();
    return 3;
  }
}
