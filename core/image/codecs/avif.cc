#ifndef BOXSERVE_WITHOUT_AVIF
#include <avif/avif_cxx.h>
#endif

#include <algorithm>
#include <array>
#include <new>

#include "core/image/codecs/codec.h"

namespace boxserve {
namespace {

#ifdef BOXSERVE_WITHOUT_AVIF

[[noreturn]] void Refuse() { throw BadImage::Unsupported("this build has BOXSERVE_AVIF=OFF"); }

Size Probe(std::string_view /*file*/) { Refuse(); }

int Decode(std::string_view /*file*/, const Image& /*stored*/) { Refuse(); }

#else

// The coded frame of a small image may be larger than the image.
constexpr int64_t kSparePixels = int64_t{1} << 20;

void Check(avifResult result, const avifDecoder& decoder) {
  if (result == AVIF_RESULT_OK) return;
  if (result == AVIF_RESULT_TRUNCATED_DATA) throw BadImage::CutShort();
  const char* detail = decoder.diag.error[0] ? decoder.diag.error : avifResultToString(result);
  // libavif will not even parse a file of over 268 megapixels.
  const bool too_large = std::string_view(detail).find("too large") != std::string_view::npos;
  if (result == AVIF_RESULT_NOT_IMPLEMENTED || too_large) throw BadImage::Unsupported(detail);
  throw BadImage::Damaged(detail);
}

// libavif reports most files that are cut short as malformed, and misses it in later frames.
void RequireWholeBoxes(std::string_view file) {
  bool has_data = false;
  for (uint64_t at = 0; at < file.size() && !has_data;) {
    uint64_t length = BigEndian(file, at, 4);
    if (length == 1) length = BigEndian(file, at + 8, 8);
    if (length < 8) return;  // It runs to the end of the file, or is libavif's to refuse.
    has_data = Slice(file, at, length).substr(4, 4) == "mdat";
    at += length;
  }
}

avif::DecoderPtr Parse(std::string_view file, int64_t most_pixels) {
  RequireWholeBoxes(file);
  avif::DecoderPtr decoder(avifDecoderCreate());
  if (!decoder) throw std::bad_alloc();
  decoder->ignoreExif = decoder->ignoreXMP = AVIF_TRUE;
  decoder->strictFlags = AVIF_STRICT_DISABLED;  // Older encoders break the strict rules.
  decoder->imageDimensionLimit = 0;
  // The AV1 decoder is held to this too, whatever its own stream claims.
  decoder->imageSizeLimit = std::min<int64_t>(most_pixels, AVIF_DEFAULT_IMAGE_SIZE_LIMIT);
  Check(avifDecoderSetIOMemory(decoder.get(), Bytes(file), file.size()), *decoder);
  Check(avifDecoderParse(decoder.get()), *decoder);
  return decoder;
}

// AVIF turns by quarters, anticlockwise, and then mirrors. Its EXIF block has no say.
int Orientation(const avifImage& image) {
  constexpr std::array<int, 4> kTurned = {1, 8, 3, 6};
  constexpr std::array<int, 4> kThenTopToBottom = {4, 5, 2, 7};
  const int turns = (image.transformFlags & AVIF_TRANSFORM_IROT) != 0 ? image.irot.angle % 4 : 0;
  if ((image.transformFlags & AVIF_TRANSFORM_IMIR) == 0) return kTurned[turns];
  return kThenTopToBottom[image.imir.axis == 0 ? turns : (turns + 2) % 4];
}

Size Probe(std::string_view file) {
  const avif::DecoderPtr decoder = Parse(file, AVIF_DEFAULT_IMAGE_SIZE_LIMIT);
  return CheckedSize(decoder->image->width, decoder->image->height);
}

int Decode(std::string_view file, const Image& stored) {
  const avif::DecoderPtr decoder = Parse(file, stored.size.pixels() + kSparePixels);
  Check(avifDecoderNextImage(decoder.get()), *decoder);
  avifImage* image = decoder->image;
  RequireSize(stored, image->width, image->height);
  avifImageFreePlanes(image, AVIF_PLANES_A);  // Or the conversion multiplies colours by alpha.

  avifRGBImage rgb;
  avifRGBImageSetDefaults(&rgb, image);
  rgb.depth = 8;
  rgb.format = AVIF_RGB_FORMAT_RGB;
  rgb.pixels = stored.rgb.get();
  rgb.rowBytes = stored.size.width * 3;
  if (avifImageYUVToRGB(image, &rgb) != AVIF_RESULT_OK) {
    throw BadImage::Unsupported("its colour space does not convert to RGB");
  }
  return Orientation(*image);
}

#endif

}  // namespace

constinit const Codec kAvif = {"AVIF", Probe, Decode};

}  // namespace boxserve
