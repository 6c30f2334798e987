// Any bytes give either an image of the probed size or INVALID_ARGUMENT.
#include <algorithm>
#include <cstring>

#include "core/base/error.h"
#include "core/base/text.h"
#include "core/image/decode.h"
#include "tests/fuzz/fuzzer.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using boxserve::fuzz::Require;
  const boxserve::EncodedImage file{{reinterpret_cast<const char*>(data), size}};
  try {
    const boxserve::Size probed = boxserve::ProbeImage(file);
    Require(probed.width > 0 && probed.height > 0, "a probed size is positive");
    if (probed.pixels() > 100'000) return 0;  // As the server would, at a higher limit.
    const boxserve::Image image = boxserve::DecodeImage(file);
    Require(std::minmax(image.size.width, image.size.height) ==
                std::minmax(probed.width, probed.height),
            "the image has the probed size");
  } catch (const boxserve::Error& error) {
    Require(error.code() == boxserve::Code::kInvalidArgument, "a bad image is the caller's error");
    Require(boxserve::ValidUtf8(error.what()) == error.what(), "a message is valid UTF-8");
    Require(std::strchr(error.what(), '\n') == nullptr, "a message is one line");
  }
  return 0;
}
