#include <webp/decode.h>

#include <algorithm>
#include <cstring>

#include "core/image/codecs/codec.h"
#include "core/image/codecs/tiff_directory.h"

namespace boxserve {
namespace {

constexpr size_t kRiffHeaderBytes = 12;
constexpr size_t kChunkHeaderBytes = 8;
constexpr size_t kFrameHeaderBytes = 16;
constexpr uint64_t kFlagsOffset = 20;
constexpr uint64_t kAnimationFlag = 0x02, kExifFlag = 0x08;

// The first chunk of that name, with its header, or nothing.
std::string_view FindChunk(std::string_view riff, std::string_view name) {
  for (uint64_t at = kRiffHeaderBytes; at + kChunkHeaderBytes <= riff.size();) {
    const uint64_t length = LittleEndian(riff, at + 4, 4);
    if (riff.substr(at, 4) == name) return riff.substr(at, kChunkHeaderBytes + length);
    at += kChunkHeaderBytes + length + length % 2;
  }
  return {};
}

std::string_view Content(std::string_view chunk) {
  return chunk.substr(std::min(chunk.size(), kChunkHeaderBytes));
}

// Of a chunk, or of the file, which is one too.
uint64_t StatedBytes(std::string_view chunk) {
  return kChunkHeaderBytes + LittleEndian(chunk, 4, 4);
}

// What libwebp is to read: the file without whatever follows its stated end. Of a still image that
// stops early, it is the chunk of pixels, if that and the orientation are whole.
std::string_view Coded(std::string_view file) {
  if (StatedBytes(file) <= file.size()) return file.substr(0, StatedBytes(file));
  const auto whole = [](std::string_view chunk) { return Slice(chunk, 0, StatedBytes(chunk)); };
  const uint64_t flags = FindChunk(file, "VP8X").empty() ? 0 : LittleEndian(file, kFlagsOffset, 1);
  if ((flags & kAnimationFlag) != 0) throw BadImage::CutShort();
  if ((flags & kExifFlag) != 0) whole(FindChunk(file, "EXIF"));
  const std::string_view lossy = FindChunk(file, "VP8 ");
  return whole(lossy.empty() ? FindChunk(file, "VP8L") : lossy);
}

WebPBitstreamFeatures Features(std::string_view data) {
  WebPBitstreamFeatures features;
  const VP8StatusCode status = WebPGetFeatures(Bytes(data), data.size(), &features);
  if (status == VP8_STATUS_NOT_ENOUGH_DATA) throw BadImage::CutShort();
  if (status != VP8_STATUS_OK) throw BadImage::Damaged("its header is invalid");
  return features;
}

Size Probe(std::string_view file) {
  const WebPBitstreamFeatures features = Features(Coded(file));
  return CheckedSize(features.width, features.height);
}

// Decodes an image that has its top left corner at (x, y) of the canvas.
void Paint(std::string_view data, uint64_t x, uint64_t y, const Image& canvas) {
  const WebPBitstreamFeatures features = Features(data);
  if (x + features.width > static_cast<uint64_t>(canvas.size.width) ||
      y + features.height > static_cast<uint64_t>(canvas.size.height)) {
    throw BadImage::Damaged("its first frame lies outside the image");
  }
  uint8_t* corner = Row(canvas, static_cast<int64_t>(y)) + x * 3;
  const size_t room = canvas.rgb.get() + canvas.bytes() - corner;
  if (WebPDecodeRGBInto(Bytes(data), data.size(), corner, room, canvas.size.width * 3) == nullptr) {
    throw BadImage::Damaged("its pixels cannot be decoded");
  }
}

int Decode(std::string_view file, const Image& stored) {
  const std::string_view coded = Coded(file);
  if (Features(coded).has_animation) {
    const std::string_view frame = Content(FindChunk(coded, "ANMF"));
    if (frame.size() <= kFrameHeaderBytes) throw BadImage::Damaged("its animation has no frame");
    std::memset(stored.rgb.get(), 0, stored.bytes());
    Paint(frame.substr(kFrameHeaderBytes), 2 * LittleEndian(frame, 0, 3),
          2 * LittleEndian(frame, 3, 3), stored);
  } else {
    Paint(coded, 0, 0, stored);
  }
  return ExifOrientation(Content(FindChunk(file.substr(0, StatedBytes(file)), "EXIF")));
}

}  // namespace

constinit const Codec kWebp = {"WebP", Probe, Decode};

}  // namespace boxserve
