#include <tiffio.h>

#include <algorithm>
#include <array>
#include <cstdarg>
#include <cstdio>
#include <memory>
#include <new>
#include <string>
#include <vector>

#include "core/image/codecs/codec.h"
#include "core/image/codecs/tiff_directory.h"

namespace boxserve {
namespace {

// A strip may hold the whole image at 16 bits in four channels. The rest is for tables, and for
// tiles that are larger than a small image.
constexpr int64_t kWorkBytesPerPixel = 8;
constexpr int64_t kSpareWorkBytes = int64_t{32} << 20;

// What libtiff reads from, and where its complaints go.
struct Source {
  std::string_view file;
  uint64_t link_offset;  // Only the first page is read, so its link to the next may be missing.
  uint64_t at = 0;
  bool link_read = false;
  bool ran_out = false;
  std::string first_error;  // Later ones are its consequences.

  [[noreturn]] void Fail() const {
    if (ran_out) throw BadImage::CutShort();
    throw BadImage::Damaged(first_error.empty() ? "it cannot be read" : first_error);
  }
};

Source& SourceOf(thandle_t handle) { return *static_cast<Source*>(handle); }

tmsize_t OnRead(thandle_t handle, void* into, tmsize_t wanted) {
  Source& source = SourceOf(handle);
  const size_t length = source.at < source.file.size()
                            ? source.file.copy(static_cast<char*>(into), wanted, source.at)
                            : 0;
  const bool is_link = source.at == source.link_offset && wanted <= 8 && !source.link_read;
  source.link_read |= is_link;
  source.ran_out |= length < static_cast<size_t>(wanted) && !is_link;
  source.at += length;
  return static_cast<tmsize_t>(length);
}

toff_t OnSeek(thandle_t handle, toff_t offset, int whence) {
  Source& source = SourceOf(handle);
  const uint64_t base = whence == SEEK_CUR   ? source.at
                        : whence == SEEK_END ? source.file.size()
                                             : 0;
  return source.at = base + offset;
}

int OnError(TIFF* /*tiff*/, void* handle, const char* /*module*/, const char* format,
            va_list arguments) {
  std::array<char, 200> text{};
  std::vsnprintf(text.data(), text.size(), format, arguments);
  if (std::string& first = SourceOf(handle).first_error; first.empty()) first = text.data();
  return 1;  // Handled: nothing goes to standard error.
}

std::unique_ptr<TIFF, void (*)(TIFF*)> Open(Source& source, int64_t work_bytes) {
  const std::unique_ptr<TIFFOpenOptions, void (*)(TIFFOpenOptions*)> options(TIFFOpenOptionsAlloc(),
                                                                             TIFFOpenOptionsFree);
  if (!options) throw std::bad_alloc();
  TIFFOpenOptionsSetMaxSingleMemAlloc(options.get(), work_bytes);
  TIFFOpenOptionsSetMaxCumulatedMemAlloc(options.get(), work_bytes);
  TIFFOpenOptionsSetErrorHandlerExtR(options.get(), OnError, &source);
  TIFFOpenOptionsSetWarningHandlerExtR(
      options.get(), [](TIFF*, void*, const char*, const char*, va_list) { return 1; }, nullptr);
  TIFF* tiff = TIFFClientOpenExt(
      "image", "rm", &source, OnRead, [](thandle_t, void*, tmsize_t) { return tmsize_t{-1}; },
      OnSeek, [](thandle_t) { return 0; },
      [](thandle_t handle) { return toff_t{SourceOf(handle).file.size()}; }, nullptr, nullptr,
      options.get());
  if (tiff == nullptr) source.Fail();
  return {tiff, TIFFClose};
}

// Some of libtiff's codecs make up what is missing, so the pieces are checked before it reads them.
void RequireAllPieces(TIFF* tiff, std::string_view file) {
  const uint32_t count = TIFFIsTiled(tiff) ? TIFFNumberOfTiles(tiff) : TIFFNumberOfStrips(tiff);
  for (uint32_t i = 0; i < count; ++i) {
    Slice(file, TIFFGetStrileOffset(tiff, i), TIFFGetStrileByteCount(tiff, i));
  }
}

// libtiff multiplies colours by alpha unless it believes that they already are.
void KeepColorsAsStored(TIFF* tiff) {
  uint16_t count = 0;
  const uint16_t* kinds = nullptr;
  if (!TIFFGetField(tiff, TIFFTAG_EXTRASAMPLES, &count, &kinds) || count == 0) return;
  std::vector<uint16_t> changed(kinds, kinds + count);
  changed[0] = EXTRASAMPLE_ASSOCALPHA;
  TIFFSetField(tiff, TIFFTAG_EXTRASAMPLES, count, changed.data());
}

// The rows of one strip or tile, so that reading band by band decodes each piece once.
int BandHeight(TIFF* tiff, int height) {
  uint32_t rows = height;
  TIFFGetField(tiff, TIFFIsTiled(tiff) ? TIFFTAG_TILELENGTH : TIFFTAG_ROWSPERSTRIP, &rows);
  return static_cast<int>(std::clamp<uint32_t>(rows, 1, height));
}

Size Probe(std::string_view file) {
  const TiffDirectory directory(file);
  // A camera's raw file is a TIFF whose first image is only a preview.
  const bool preview = (directory.Find(TiffDirectory::kSubfileType).value_or(0) & 1) != 0;
  if (preview || directory.Find(TiffDirectory::kDngVersion)) {
    throw BadImage::Unsupported("a camera's raw file, or another that starts with a preview");
  }
  return CheckedSize(directory.Find(TiffDirectory::kWidth).value_or(0),
                     directory.Find(TiffDirectory::kHeight).value_or(0));
}

int Decode(std::string_view file, const Image& stored) {
  const auto [width, height] = stored.size;
  Source source{file, TiffDirectory(file).link_offset()};
  const auto tiff = Open(source, stored.size.pixels() * kWorkBytesPerPixel +
                                     static_cast<int64_t>(file.size()) + kSpareWorkBytes);
  if (source.ran_out) source.Fail();  // libtiff carries on even without a palette.
  source.first_error.clear();
  RequireAllPieces(tiff.get(), file);
  KeepColorsAsStored(tiff.get());

  TIFFRGBAImage reader{};
  std::array<char, 1024> refusal{};
  if (!TIFFRGBAImageBegin(&reader, tiff.get(), /*stop on error*/ 1, refusal.data())) {
    throw BadImage::Unsupported(refusal.data());
  }
  const std::unique_ptr<TIFFRGBAImage, void (*)(TIFFRGBAImage*)> owner(&reader, TIFFRGBAImageEnd);
  RequireSize(stored, reader.width, reader.height);
  // libtiff would flip, but not turn.
  reader.orientation = reader.req_orientation = ORIENTATION_TOPLEFT;

  const int band_height = BandHeight(tiff.get(), height);
  const auto band = std::make_unique<uint32_t[]>(static_cast<size_t>(width) * band_height);
  for (int y = 0; y < height; y += band_height) {
    const int rows = std::min(band_height, height - y);
    reader.row_offset = y;
    if (!TIFFRGBAImageGet(&reader, band.get(), width, rows)) source.Fail();
    uint8_t* rgb = Row(stored, y);
    for (int64_t i = 0; i < int64_t{width} * rows; ++i) {
      *rgb++ = TIFFGetR(band[i]);
      *rgb++ = TIFFGetG(band[i]);
      *rgb++ = TIFFGetB(band[i]);
    }
  }
  return ExifOrientation(file);
}

}  // namespace

constinit const Codec kTiff = {"TIFF", Probe, Decode};

}  // namespace boxserve
