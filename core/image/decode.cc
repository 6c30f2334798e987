#include "core/image/decode.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "core/base/error.h"
#include "core/base/text.h"
#include "core/image/codecs/codec.h"
#include "core/image/sniff.h"

namespace boxserve {
namespace {

struct Layout {
  std::string_view name;
  int pixel_bytes;
  std::array<int, 3> rgb;  // Where each colour is within a pixel.
};

constexpr Layout LayoutOf(PixelFormat format) {
  switch (format) {
    case PixelFormat::kBgr: return {"BGR", 3, {2, 1, 0}};
    case PixelFormat::kRgba: return {"RGBA", 4, {0, 1, 2}};
    case PixelFormat::kBgra: return {"BGRA", 4, {2, 1, 0}};
    case PixelFormat::kGray: return {"grey", 1, {0, 0, 0}};
    case PixelFormat::kFloatPlanes: return {"float RGB", 3 * sizeof(float), {}};
    case PixelFormat::kRgb: break;
  }
  return {"RGB", 3, {0, 1, 2}};
}

Size CheckRaw(const RawImage& raw) {
  const auto [width, height] = raw.size;
  if (std::min(width, height) < 1 || std::max(width, height) > kLongestImageSide) {
    throw Error(Code::kInvalidArgument,
                "The raw image is {} x {} pixels. Give a width and a height from 1 to {}.", width,
                height, kLongestImageSide);
  }
  const Layout layout = LayoutOf(raw.format);
  const auto expected = static_cast<size_t>(raw.size.pixels()) * layout.pixel_bytes;
  if (raw.pixels.size() != expected) {
    throw Error(Code::kInvalidArgument,
                "The raw image has {} bytes, but {} x {} {} pixels take {}. Check its size and "
                "format: a sample is one byte, and rows have no padding.",
                raw.pixels.size(), width, height, layout.name, expected);
  }
  return raw.size;
}

template <PixelFormat kFormat>
void ToRgb(const uint8_t* __restrict from, int64_t pixels, uint8_t* __restrict to) {
  constexpr Layout kLayout = LayoutOf(kFormat);
  for (int64_t i = 0; i < pixels; ++i) {
    for (int c = 0; c < 3; ++c) to[i * 3 + c] = from[i * kLayout.pixel_bytes + kLayout.rgb[c]];
  }
}

// Ultralytics warms a server up with uninitialised memory, so values out of range are clamped. Only
// what is plainly an image that was not divided by 255 is refused.
void PlanesToRgb(const uint8_t* __restrict from, int64_t pixels, uint8_t* __restrict to) {
  int64_t above_one = 0;
  int64_t within_bytes = 0;
  for (int c = 0; c < 3; ++c) {
    for (int64_t i = 0; i < pixels; ++i) {
      float value = 0;
      std::memcpy(&value, from + (c * pixels + i) * sizeof(float), sizeof(float));
      above_one += static_cast<int>(value > 1);
      within_bytes += static_cast<int>(value >= 0 && value <= 255);
      const float clamped = value > 0 ? std::min(value, 1.0F) : 0;
      to[i * 3 + c] = (static_cast<int>(clamped * 510) + 1) / 2;  // Rounds, with no call to libm.
    }
  }
  if (within_bytes < 3 * pixels || above_one < pixels) return;
  throw Error(Code::kInvalidArgument,
              "The tensor's values go from 0 to 255, but must go from 0 to 1. Divide them by 255.");
}

Image DecodeRaw(const RawImage& raw) {
  Image image = Image::Allocate(CheckRaw(raw));
  const uint8_t* from = Bytes(raw.pixels);
  uint8_t* to = image.rgb.get();
  const int64_t pixels = raw.size.pixels();
  switch (raw.format) {
    case PixelFormat::kRgb: std::memcpy(to, from, image.bytes()); break;
    case PixelFormat::kBgr: ToRgb<PixelFormat::kBgr>(from, pixels, to); break;
    case PixelFormat::kRgba: ToRgb<PixelFormat::kRgba>(from, pixels, to); break;
    case PixelFormat::kBgra: ToRgb<PixelFormat::kBgra>(from, pixels, to); break;
    case PixelFormat::kGray: ToRgb<PixelFormat::kGray>(from, pixels, to); break;
    case PixelFormat::kFloatPlanes: PlanesToRgb(from, pixels, to); break;
  }
  return image;
}

bool Transposes(int orientation) { return orientation >= 5; }

Image Upright(const Image& stored, int orientation) {
  if (orientation == 1) return stored;
  const bool transposed = Transposes(orientation);
  const bool from_right = orientation == 2 || orientation == 3 || orientation >= 7;
  const bool from_bottom =
      orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  const auto [width, height] = stored.size;
  const uint8_t* origin =
      Row(stored, from_bottom ? height - 1 : 0) + (from_right ? width - 1 : 0) * 3;
  int64_t step_x = from_right ? -3 : 3;
  int64_t step_y = int64_t{width} * (from_bottom ? -3 : 3);
  if (transposed) std::swap(step_x, step_y);

  Image upright = Image::Allocate(transposed ? Size{height, width} : stored.size);
  // A narrow column at a time keeps the rows that a transposition reads in the cache.
  const int column = transposed ? 64 : width;
  for (int left = 0; left < upright.size.width; left += column) {
    const int right = std::min(left + column, upright.size.width);
    for (int y = 0; y < upright.size.height; ++y) {
      const uint8_t* from = origin + y * step_y;
      uint8_t* to = Row(upright, y);
      for (int x = left; x < right; ++x) std::memcpy(to + x * 3, from + x * step_x, 3);
    }
  }
  return upright;
}

// A library's detail may quote the file, hence Printable.
Error Explain(const Codec& codec, const BadImage& error) {
  return {Code::kInvalidArgument, "The {} file {}", codec.name, Printable(error.what())};
}

}  // namespace

Size ProbeImage(const ImageSource& source) {
  if (const auto* raw = std::get_if<RawImage>(&source)) return CheckRaw(*raw);
  const std::string_view file = std::get<EncodedImage>(source).bytes;
  const Codec& codec = Sniff(file);
  try {
    return codec.probe(file);
  } catch (const BadImage& error) {
    throw Explain(codec, error);
  }
}

Image DecodeImage(const ImageSource& source) { return DecodeReduced(source, 0).image; }

ReducedImage DecodeReduced(const ImageSource& source, int side, bool core_to_spare) {
  if (const auto* raw = std::get_if<RawImage>(&source)) return {DecodeRaw(*raw), raw->size};
  const std::string_view file = std::get<EncodedImage>(source).bytes;
  const Codec& codec = Sniff(file);
  try {
    const Size full = codec.probe(file);
    const bool reduces = side > 0 && codec.reduce != nullptr;
    const Image stored = Image::Allocate(reduces ? codec.reduce(file, side) : full);
    const bool shares = core_to_spare && codec.decode_on_two_cores != nullptr;
    const int orientation = (shares ? codec.decode_on_two_cores : codec.decode)(file, stored);
    return {Upright(stored, orientation),
            Transposes(orientation) ? Size{full.height, full.width} : full};
  } catch (const BadImage& error) {
    throw Explain(codec, error);
  }
}

}  // namespace boxserve
