#include <png.h>

#include <algorithm>
#include <cstring>
#include <new>
#include <optional>
#include <string>

#include "core/image/codecs/codec.h"
#include "core/image/codecs/tiff_directory.h"

namespace boxserve {
namespace {

using std::operator""sv;

constexpr size_t kSignatureBytes = 8;
constexpr size_t kChunkHeaderBytes = 8;
constexpr size_t kChecksumBytes = 4;
constexpr std::string_view kEndChunk = "\0\0\0\0IEND\xAE\x42\x60\x82"sv;

[[noreturn]] void OnError(png_structp /*png*/, png_const_charp text) {
  throw BadImage::Damaged(text);
}

void OnWarning(png_structp /*png*/, png_const_charp /*text*/) {}

void OnRead(png_structp png, png_bytep into, size_t length) {
  auto& rest = *static_cast<std::string_view*>(png_get_io_ptr(png));
  std::memcpy(into, Slice(rest, 0, length).data(), length);
  rest.remove_prefix(length);
}

struct Reader {
  Reader() = default;
  Reader(const Reader&) = delete;
  ~Reader() { png_destroy_read_struct(&png, &info, nullptr); }

  png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, nullptr, OnError, OnWarning);
  png_infop info = png_create_info_struct(png);
};

Size Probe(std::string_view file) {
  const std::string_view first_chunk = Slice(file, 12, 4);
  if (first_chunk == "CgBI") throw BadImage::Unsupported("Apple's CgBI variant");
  if (first_chunk != "IHDR") throw BadImage::Damaged("it does not start with a header");
  return CheckedSize(BigEndian(file, 16, 4), BigEndian(file, 20, 4));
}

struct Completed {
  std::string file;
  bool lacks_checksum = false;
};

// A copy with its end chunk, of a file that stops in or before that chunk, or in the checksum of
// the pixels. Nothing if the file has the chunk. Throws if it stops anywhere else.
std::optional<Completed> CompleteEnd(std::string_view file) {
  const std::string_view data = WithoutTrailingZeros(file);
  for (uint64_t at = kSignatureBytes;;) {
    const std::string_view rest = data.substr(std::min<uint64_t>(at, data.size()));
    if (rest.size() < kEndChunk.size() && kEndChunk.starts_with(rest)) {
      return Completed{std::string(file.substr(0, at)).append(kEndChunk)};
    }
    const std::string_view name = Slice(rest, 4, 4);
    if (name == "IEND") return std::nullopt;
    const uint64_t checksum = at + kChunkHeaderBytes + BigEndian(rest, 0, 4);
    at = checksum + kChecksumBytes;
    if (at <= data.size()) continue;
    // The compressed pixels end with a checksum of their own, which zlib verifies.
    if (name == "IDAT" && checksum <= file.size() && checksum < data.size() + kChecksumBytes) {
      std::string whole(file.substr(0, checksum));
      return Completed{whole.append(kChecksumBytes, '\0').append(kEndChunk), true};
    }
    if (checksum > data.size() || at > file.size()) throw BadImage::CutShort();
  }
}

int DecodeWhole(std::string_view file, bool lacks_checksum, const Image& stored) {
  Reader reader;
  if (reader.info == nullptr) throw std::bad_alloc();
  png_structp png = reader.png;
  png_set_read_fn(png, &file, OnRead);
  if (lacks_checksum) png_set_crc_action(png, PNG_CRC_QUIET_USE, PNG_CRC_NO_CHANGE);
  // Texts and colour profiles are compressed, so skipping them also bounds the work.
  png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
  png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_AS_DEFAULT, Bytes("eXIf"), 1);
  png_read_info(png, reader.info);
  RequireSize(stored, png_get_image_width(png, reader.info),
              png_get_image_height(png, reader.info));

  png_set_expand(png);
  png_set_strip_16(png);
  png_set_strip_alpha(png);
  png_set_gray_to_rgb(png);
  const int passes = png_set_interlace_handling(png);
  png_read_update_info(png, reader.info);
  if (png_get_rowbytes(png, reader.info) != size_t{3} * stored.size.width) {
    throw BadImage::Unsupported("its pixels do not convert to RGB");
  }
  for (int pass = 0; pass < passes; ++pass) {
    for (int y = 0; y < stored.size.height; ++y) png_read_row(png, Row(stored, y), nullptr);
  }
  png_read_end(png, reader.info);  // The EXIF block may follow the pixels.

  png_uint_32 exif_length = 0;
  png_bytep exif = nullptr;
  png_get_eXIf_1(png, reader.info, &exif_length, &exif);
  return ExifOrientation(Text(exif, exif_length));
}

int Decode(std::string_view file, const Image& stored) {
  const std::optional<Completed> completed = CompleteEnd(file);
  if (!completed) return DecodeWhole(file, /*lacks_checksum=*/false, stored);
  try {
    return DecodeWhole(completed->file, completed->lacks_checksum, stored);
  } catch (const BadImage&) {
    throw BadImage::CutShort();
  }
}

}  // namespace

constinit const Codec kPng = {"PNG", Probe, Decode};

}  // namespace boxserve
