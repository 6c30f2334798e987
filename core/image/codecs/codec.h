#pragma once

#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string_view>

#include "core/image/image.h"
#include "core/image/side_limits.h"

namespace boxserve {

// One file format. Both functions throw BadImage, in some cases from inside a C library's error
// callback: the x86-64 ABI lets exceptions unwind through C, and destructors then do the cleaning.
struct Codec {
  std::string_view name;

  // The size as stored, from the headers alone.
  Size (*probe)(std::string_view file);

  // Fills `stored`, which has the size that `probe` gave. Returns the EXIF orientation, 1 to 8.
  int (*decode)(std::string_view file, const Image& stored);

  // The smallest size that `decode` also takes whose longer side is at least `side`. Optional.
  Size (*reduce)(std::string_view file, int side) = nullptr;

  // What `decode` does, sooner, for more work in all. Optional.
  int (*decode_on_two_cores)(std::string_view file, const Image& stored) = nullptr;
};

extern const Codec kAvif, kBmp, kGif, kJpeg, kPng, kTiff, kWebp;

// Its text completes a sentence that starts "The JPEG file ".
class BadImage : public std::runtime_error {
 public:
  static BadImage CutShort();
  static BadImage Damaged(std::string_view detail);
  static BadImage Unsupported(std::string_view feature);

 private:
  using std::runtime_error::runtime_error;
};

// Throws unless both sides are from 1 to kLongestImageSide.
Size CheckedSize(uint64_t width, uint64_t height);

// Throws if a library read another size from the file than the probe did.
void RequireSize(const Image& stored, uint64_t width, uint64_t height);

// These throw BadImage::CutShort rather than read past the end.
std::string_view Slice(std::string_view file, uint64_t offset, uint64_t length);
uint64_t LittleEndian(std::string_view file, uint64_t offset, int bytes);
uint64_t BigEndian(std::string_view file, uint64_t offset, int bytes);

// Cameras send whole buffers, and downloads fill files that were made at their full size. So zeros
// at the end of a file are no proof of data.
inline std::string_view WithoutTrailingZeros(std::string_view file) {
  return file.substr(0, file.find_last_not_of('\0') + 1);
}

inline const uint8_t* Bytes(std::string_view text) {
  return reinterpret_cast<const uint8_t*>(text.data());
}

inline std::string_view Text(const uint8_t* bytes, size_t length) {
  return {reinterpret_cast<const char*>(bytes), length};
}

inline uint8_t* Row(const Image& image, int64_t y) {
  return image.rgb.get() + y * image.size.width * 3;
}

}  // namespace boxserve
