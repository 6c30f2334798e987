#include "core/image/codecs/codec.h"

#include <string>

namespace boxserve {

BadImage BadImage::CutShort() {
  return BadImage("is cut short: it ends before the image does. Send the whole file.");
}

BadImage BadImage::Damaged(std::string_view detail) {
  return BadImage("is damaged (" + std::string(detail) + "). Send an intact copy.");
}

BadImage BadImage::Unsupported(std::string_view feature) {
  return BadImage("is of a kind that is not supported (" + std::string(feature) +
                  "). Save it as an ordinary JPEG or PNG.");
}

Size CheckedSize(uint64_t width, uint64_t height) {
  if (width == 0 || height == 0) throw BadImage::Damaged("its width or height is 0");
  if (width > kLongestImageSide || height > kLongestImageSide) {
    throw BadImage::Unsupported(std::to_string(width) + " x " + std::to_string(height) +
                                " pixels, where a side may have " +
                                std::to_string(kLongestImageSide));
  }
  return {static_cast<int>(width), static_cast<int>(height)};
}

void RequireSize(const Image& stored, uint64_t width, uint64_t height) {
  if (CheckedSize(width, height) != stored.size) {
    throw BadImage::Damaged("it states two different sizes");
  }
}

std::string_view Slice(std::string_view file, uint64_t offset, uint64_t length) {
  if (offset > file.size() || length > file.size() - offset) throw BadImage::CutShort();
  return file.substr(offset, length);
}

uint64_t LittleEndian(std::string_view file, uint64_t offset, int bytes) {
  const uint8_t* digits = Bytes(Slice(file, offset, bytes));
  uint64_t value = 0;
  for (int i = bytes - 1; i >= 0; --i) value = value << 8 | digits[i];
  return value;
}

uint64_t BigEndian(std::string_view file, uint64_t offset, int bytes) {
  const uint8_t* digits = Bytes(Slice(file, offset, bytes));
  uint64_t value = 0;
  for (int i = 0; i < bytes; ++i) value = value << 8 | digits[i];
  return value;
}

}  // namespace boxserve
