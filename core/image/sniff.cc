#include "core/image/sniff.h"

#include <algorithm>
#include <array>

#include "core/base/error.h"
#include "core/base/text.h"

namespace boxserve {
namespace {

using std::operator""sv;

constexpr std::string_view kAccepted = "JPEG, PNG, WebP, GIF, BMP, TIFF or AVIF";

struct Signature {
  std::string_view start;
  std::string_view name;
};

constexpr auto kRefused = std::to_array<Signature>({
    {"\xFF\x0A", "JPEG XL"},
    {"\0\0\0\x0CJXL "sv, "JPEG XL"},
    {"\0\0\0\x0CjP  "sv, "JPEG 2000"},
    {"\xFF\x4F\xFF\x51", "JPEG 2000"},
    {"\x76\x2F\x31\x01", "OpenEXR"},
    {"#?RADIANCE", "Radiance HDR"},
    {"#?RGBE", "Radiance HDR"},
    {"\x59\xA6\x6A\x95", "Sun raster"},
    {"8BPS", "Photoshop"},
    {"\0\0\1\0"sv, "Windows icon"},
    {"qoif", "QOI"},
    {"DDS ", "DirectDraw"},
    {"IIRO", "camera raw"},
    {"IIU\0"sv, "camera raw"},
    {"FUJIFILMCCD-RAW", "camera raw"},
    {"%PDF-", "PDF"},
    {"<svg", "SVG"},
    {"\x1A\x45\xDF\xA3", "Matroska or WebM video"},
    {"PK\3\4", "ZIP"},
});

bool HasAt(std::string_view file, size_t offset, std::string_view text) {
  return offset <= file.size() && file.substr(offset).starts_with(text);
}

// AVIF, HEIC and MP4 share a container, whose first box lists the brands that the file fits.
bool HasBrand(std::string_view file, std::initializer_list<std::string_view> brands) {
  if (!HasAt(file, 4, "ftyp")) return false;
  const uint64_t end = std::min<uint64_t>(BigEndian(file, 0, 4), 256);
  for (uint64_t at = 8; at < end; at += 4) {
    if (std::ranges::any_of(brands, [&](auto brand) { return HasAt(file, at, brand); })) {
      return true;
    }
  }
  return false;
}

// Two letters are too few, so the size of the second header must be a known one as well.
bool IsBmp(std::string_view file) {
  if (!file.starts_with("BM") || file.size() < 18) return false;
  const uint64_t header = LittleEndian(file, 14, 4);
  return std::ranges::count(std::array<uint64_t, 7>{12, 40, 52, 56, 64, 108, 124}, header) > 0;
}

bool IsTiff(std::string_view file) {
  return file.starts_with("II*\0"sv) || file.starts_with("MM\0*"sv) ||
         file.starts_with("II+\0"sv) || file.starts_with("MM\0+"sv);
}

// Empty if it is no format that we know.
std::string_view RefusedFormat(std::string_view file) {
  if (HasBrand(file, {"heic", "heix", "hevc", "hevx", "mif1", "msf1"})) return "HEIC (HEIF)";
  if (HasBrand(file, {"crx "}) || IsTiff(file)) return "camera raw";
  if (HasAt(file, 4, "ftyp")) return "MP4 or QuickTime video";
  if (HasAt(file, 128, "DICM")) return "DICOM";
  if (file.starts_with("<?xml") && file.substr(0, 1024).find("<svg") != file.npos) return "SVG";
  if (file.size() > 2 && file[0] == 'P' && "1234567Ff"sv.find(file[1]) != file.npos &&
      " \r\n"sv.find(file[2]) != file.npos) {
    return "Netpbm";
  }
  const auto* known = std::ranges::find_if(
      kRefused, [&](const Signature& signature) { return file.starts_with(signature.start); });
  return known == kRefused.end() ? "" : known->name;
}

[[noreturn]] void Refuse(std::string_view file) {
  if (file.empty()) {
    throw Error(Code::kInvalidArgument, "The image is empty. Send a {} file.", kAccepted);
  }
  if (const std::string_view format = RefusedFormat(file); !format.empty()) {
    throw Error(Code::kInvalidArgument,
                "The image is in {} format, which is not supported. Convert it to {}.", format,
                kAccepted);
  }
  const std::string_view start = file.substr(0, 24);
  if (std::ranges::all_of(start, [](char c) { return (c >= ' ' && c <= '~') || c == '\n'; })) {
    throw Error(Code::kInvalidArgument,
                "The data is not an image: it is text that starts {}. Send the bytes of a {} file, "
                "not its path, its address or base64.",
                Quoted(start), kAccepted);
  }
  throw Error(Code::kInvalidArgument,
              "The data ({} bytes) is not an image in any known format. Send a {} file, or send "
              "bare pixels as a raw image.",
              file.size(), kAccepted);
}

}  // namespace

const Codec& Sniff(std::string_view file) {
  if (file.starts_with("\xFF\xD8\xFF")) return kJpeg;
  if (file.starts_with("\x89PNG\r\n\x1A\n")) return kPng;
  if (file.starts_with("RIFF") && HasAt(file, 8, "WEBP")) return kWebp;
  if (file.starts_with("GIF87a") || file.starts_with("GIF89a")) return kGif;
  if (IsBmp(file)) return kBmp;
  if (IsTiff(file) && !HasAt(file, 8, "CR\2")) return kTiff;  // Canon's raw files look like TIFF.
  if (HasBrand(file, {"avif", "avis"})) return kAvif;
  Refuse(file);
}

}  // namespace boxserve
