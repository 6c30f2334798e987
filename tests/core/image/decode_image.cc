// Shows test_pixels.py what the server would see: decode-image [WIDTH HEIGHT] <FILE >PPM.
// With a core to spare the decoders must give the same, at full size and reduced, or it says so.
#include <iostream>
#include <iterator>
#include <string>

#include "core/base/error.h"
#include "core/image/decode.h"
#include "core/image/resize.h"

namespace {

// The pixels, or the error's text.
std::string Decoded(const std::string& file, int side, bool core_to_spare) {
  try {
    const boxserve::Image image =
        boxserve::DecodeReduced(boxserve::EncodedImage{file}, side, core_to_spare).image;
    return {reinterpret_cast<const char*>(image.rgb.get()), static_cast<size_t>(image.bytes())};
  } catch (const boxserve::Error& error) {
    return error.what();
  }
}

}  // namespace

int main(int argc, char** argv) {
  std::ios::sync_with_stdio(false);
  const std::string file(std::istreambuf_iterator<char>(std::cin), {});
  for (const int side : {0, 600}) {
    if (file.starts_with("\xFF\xD8") && Decoded(file, side, true) != Decoded(file, side, false)) {
      std::cerr << "A second core changes the outcome.\n";
    }
  }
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
