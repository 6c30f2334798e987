#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <string>

#include "core/image/codecs/codec.h"

namespace boxserve {
namespace {

constexpr uint64_t kFileHeaderBytes = 14;

enum Compression : uint32_t { kNone = 0, kRle8 = 1, kRle4 = 2, kMasks = 3, kAlphaMasks = 6 };

using Palette = std::array<std::array<uint8_t, 3>, 256>;

struct Header {
  explicit Header(std::string_view file)
      : pixels_offset(LittleEndian(file, 10, 4)), bytes(LittleEndian(file, 14, 4)) {
    if (os2()) {
      size = CheckedSize(LittleEndian(file, 18, 2), LittleEndian(file, 20, 2));
      bits = static_cast<int>(LittleEndian(file, 24, 2));
      return;
    }
    const int64_t height = static_cast<int32_t>(LittleEndian(file, 22, 4));
    size = CheckedSize(LittleEndian(file, 18, 4), std::abs(height));
    top_down = height < 0;
    bits = static_cast<int>(LittleEndian(file, 28, 2));
    compression = static_cast<Compression>(LittleEndian(file, 30, 4));
    colors = LittleEndian(file, 46, 4);
  }

  bool os2() const { return bytes == 12; }
  int RowOf(int64_t nth) const { return static_cast<int>(top_down ? nth : size.height - 1 - nth); }

  uint64_t pixels_offset;
  uint64_t bytes;
  Size size;
  bool top_down = false;
  int bits = 0;
  Compression compression = kNone;
  uint64_t colors = 0;
};

// Indices past the palette's end are black.
Palette ReadPalette(std::string_view file, const Header& header) {
  const uint64_t most = uint64_t{1} << header.bits;
  const uint64_t count = header.colors == 0 ? most : std::min(header.colors, most);
  const uint64_t step = header.os2() ? 3 : 4;
  const uint8_t* bgr = Bytes(Slice(file, kFileHeaderBytes + header.bytes, count * step));
  Palette palette{};
  for (uint64_t i = 0; i < count; ++i, bgr += step) palette[i] = {bgr[2], bgr[1], bgr[0]};
  return palette;
}

int IndexAt(const uint8_t* packed, int64_t x, int bits) {
  return packed[x * bits / 8] >> (8 - bits - x * bits % 8) & ((1 << bits) - 1);
}

// Calls convert(stored row, x, RGB pixel) for each pixel of a file that is not compressed.
template <typename Convert>
void ReadRows(std::string_view file, const Header& header, const Image& image, Convert convert) {
  const uint64_t row_bits = static_cast<uint64_t>(header.size.width) * header.bits;
  const uint64_t stride = (row_bits + 31) / 32 * 4;
  for (int nth = 0; nth < header.size.height; ++nth) {
    const uint8_t* from =
        Bytes(Slice(file, header.pixels_offset + nth * stride, (row_bits + 7) / 8));
    uint8_t* to = Row(image, header.RowOf(nth));
    for (int x = 0; x < header.size.width; ++x) convert(from, x, to + x * 3);
  }
}

void ReadMasked(std::string_view file, const Header& header, const Image& image) {
  std::array<uint32_t, 3> masks = {0x7C00, 0x03E0, 0x001F};
  std::array<int, 3> shifts{};
  for (int c = 0; c < 3; ++c) {
    if (header.compression != kNone) masks[c] = LittleEndian(file, 54 + 4 * c, 4);
    if (masks[c] == 0) throw BadImage::Damaged("a colour has no bits");
    shifts[c] = std::countr_zero(masks[c]);
  }
  const int bytes = header.bits / 8;
  ReadRows(file, header, image, [&](const uint8_t* row, int x, uint8_t* rgb) {
    uint32_t pixel = 0;
    for (int i = 0; i < bytes; ++i) pixel |= uint32_t{row[x * bytes + i]} << (8 * i);
    for (int c = 0; c < 3; ++c) {
      rgb[c] = uint64_t{(pixel & masks[c]) >> shifts[c]} * 255 / (masks[c] >> shifts[c]);
    }
  });
}

void ReadRuns(std::string_view file, const Header& header, const Image& image) {
  const Palette palette = ReadPalette(file, header);
  // Pixels that the codes jump over have the first colour.
  for (size_t i = 0; i < image.bytes(); i += 3) std::memcpy(&image.rgb[i], palette[0].data(), 3);

  uint64_t at = header.pixels_offset;
  const auto take = [&](uint64_t length) {
    at += length;
    return Bytes(Slice(file, at - length, length));
  };
  int64_t x = 0, nth = 0;
  const auto put = [&](int index) {
    if (x >= header.size.width) return;
    std::memcpy(Row(image, header.RowOf(nth)) + x++ * 3, palette[index].data(), 3);
  };
  const size_t padding = WithoutTrailingZeros(file).size();
  while (nth < header.size.height) {
    // The codes that end the last row and the file are not needed.
    if (nth == header.size.height - 1 && x >= header.size.width) return;
    // Padding would read as empty rows. One such code may end a last row that is short.
    if (at >= padding && nth < header.size.height - 1) throw BadImage::CutShort();
    const uint8_t* code = take(2);
    if (code[0] > 0) {
      const int64_t count = std::min<int64_t>(code[0], header.size.width - x);
      for (int i = 0; i < count; ++i) put(IndexAt(&code[1], i % (8 / header.bits), header.bits));
    } else if (code[1] == 0) {
      x = 0;
      ++nth;
    } else if (code[1] == 1) {
      return;
    } else if (code[1] == 2) {
      const uint8_t* jump = take(2);
      x += jump[0];
      nth += jump[1];
    } else {
      const uint8_t* literal = take(static_cast<uint64_t>(code[1] * header.bits + 15) / 16 * 2);
      for (int i = 0; i < code[1]; ++i) put(IndexAt(literal, i, header.bits));
    }
  }
}

Size Probe(std::string_view file) { return Header(file).size; }

int Decode(std::string_view file, const Image& stored) {
  const Header header(file);
  const int bits = header.bits;
  const bool plain = header.compression == kNone;
  const bool masked = header.compression == kMasks || header.compression == kAlphaMasks;
  if (plain && (bits == 24 || bits == 32)) {
    ReadRows(file, header, stored, [step = bits / 8](const uint8_t* row, int x, uint8_t* rgb) {
      for (int c = 0; c < 3; ++c) rgb[c] = row[x * step + 2 - c];
    });
  } else if (plain && (bits == 1 || bits == 2 || bits == 4 || bits == 8)) {
    const Palette palette = ReadPalette(file, header);
    ReadRows(file, header, stored, [&](const uint8_t* row, int x, uint8_t* rgb) {
      std::memcpy(rgb, palette[IndexAt(row, x, bits)].data(), 3);
    });
  } else if ((plain || masked) && (bits == 16 || bits == 24 || bits == 32)) {
    ReadMasked(file, header, stored);
  } else if ((header.compression == kRle8 && bits == 8) ||
             (header.compression == kRle4 && bits == 4)) {
    ReadRuns(file, header, stored);
  } else {
    throw BadImage::Unsupported("compression " + std::to_string(header.compression) + " with " +
                                std::to_string(bits) + " bits a pixel");
  }
  return 1;
}

}  // namespace

constinit const Codec kBmp = {"BMP", Probe, Decode};

}  // namespace boxserve
