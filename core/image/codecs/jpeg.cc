#include <algorithm>
#include <array>
#include <cstdio>
#include <future>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

// libjpeg's headers need <cstdio> first, and each other in this order.
#include <jpeglib.h>
// clang-format off
#include <jerror.h>
// clang-format on

#include "core/image/codecs/codec.h"
#include "core/image/codecs/tiff_directory.h"

namespace boxserve {
namespace {

using std::operator""sv;

// Each scan costs a pass over the whole image and can take only a few bytes. Encoders write
// about ten, and mozjpeg at most 64.
constexpr int kMostScans = 100;

// Stray bytes that may lie between the last pixel and the end of a file with no end marker. More
// than this is a filling, part of which may have been decoded as pixels.
constexpr int kMostStrayBytes = 16;

// What libjpeg's callbacks share.
struct Notes {
  std::string_view exif;
  bool may_run_out = false;
  bool ran_out = false;  // libjpeg then carries on as if it had met the end marker.
};

Notes& NotesOf(j_common_ptr info) { return *static_cast<Notes*>(info->client_data); }

[[noreturn]] void OnError(j_common_ptr info) {
  if (NotesOf(info).ran_out) throw BadImage::CutShort();
  std::array<char, JMSG_LENGTH_MAX> text{};
  info->err->format_message(info, text.data());
  switch (info->err->msg_code) {
    case JERR_BAD_PRECISION:
    case JERR_CONVERSION_NOTIMPL:
    case JERR_IMAGE_TOO_BIG:
    case JERR_SOF_UNSUPPORTED: throw BadImage::Unsupported(text.data());
    default: throw BadImage::Damaged(text.data());
  }
}

// Stops where libjpeg would make up the missing pixels. Its other warnings are about harmless
// oddities, which cameras do write.
void OnMessage(j_common_ptr info, int /*level*/) {
  Notes& notes = NotesOf(info);
  switch (info->err->msg_code) {
    case JWRN_JPEG_EOF:
      notes.ran_out = true;
      if (!notes.may_run_out) OnError(info);
      return;
    case JWRN_EXTRANEOUS_DATA:
      if (notes.ran_out && info->err->msg_parm.i[0] > kMostStrayBytes) OnError(info);
      return;
    case JWRN_HIT_MARKER:
    case JWRN_HUFF_BAD_CODE:
    case JWRN_ARITH_BAD_CODE:
    case JWRN_MUST_RESYNC: OnError(info);
    default: return;
  }
}

void OnProgress(j_common_ptr info) {
  if (reinterpret_cast<j_decompress_ptr>(info)->input_scan_number > kMostScans) {
    throw BadImage::Unsupported("over " + std::to_string(kMostScans) + " progressive scans");
  }
}

// Finds the EXIF block in place, where jpeg_save_markers would copy every APP1 segment.
boolean OnApp1(j_decompress_ptr info) {
  const std::string_view rest = Text(info->src->next_input_byte, info->src->bytes_in_buffer);
  const uint64_t length = std::max<uint64_t>(BigEndian(rest, 0, 2), 2);
  const std::string_view segment = Slice(rest, 2, length - 2);
  std::string_view& exif = static_cast<Notes*>(info->client_data)->exif;
  if (exif.empty() && segment.starts_with("Exif\0\0"sv)) exif = segment;
  info->src->next_input_byte += length;
  info->src->bytes_in_buffer -= length;
  return TRUE;
}

// A decompressor that has read the headers.
struct Reader {
  explicit Reader(std::string_view file) {
    info.err = jpeg_std_error(&errors);
    errors.error_exit = OnError;
    errors.emit_message = OnMessage;
    info.client_data = &notes;
    jpeg_create_decompress(&info);
    owner.reset(&info);
    info.progress = &progress;
    jpeg_mem_src(&info, Bytes(file), file.size());
    jpeg_set_marker_processor(&info, JPEG_APP0 + 1, OnApp1);
    jpeg_read_header(&info, TRUE);
    // Arithmetic coding takes whatever is missing for zeros, so only a marker shows its end.
    notes.may_run_out = !info.arith_code;
  }

  Notes notes;
  jpeg_error_mgr errors{};
  jpeg_progress_mgr progress{.progress_monitor = OnProgress};
  jpeg_decompress_struct info{};
  std::unique_ptr<jpeg_decompress_struct, void (*)(j_decompress_ptr)> owner{
      nullptr, jpeg_destroy_decompress};
};

// JPEG stores inks inverted, as Photoshop began to: 255 means none.
void InksToRgb(const uint8_t* cmyk, int width, uint8_t* rgb) {
  for (int x = 0; x < width; ++x, cmyk += 4, rgb += 3) {
    for (int c = 0; c < 3; ++c) rgb[c] = (cmyk[c] * cmyk[3] + 127) / 255;
  }
}

Size Probe(std::string_view file) {
  const Reader reader(file);
  return CheckedSize(reader.info.image_width, reader.info.image_height);
}

// Dropping high frequencies divides the size by 2, 4 or 8, and saves all but the entropy decoding.
Size ScaleDown(jpeg_decompress_struct& info, int side) {
  for (info.scale_denom = 8;; info.scale_denom /= 2) {
    jpeg_calc_output_dimensions(&info);
    const Size size = CheckedSize(info.output_width, info.output_height);
    if (info.scale_denom == 1 || std::max(size.width, size.height) >= side) return size;
  }
}

Size Reduce(std::string_view file, int side) {
  Reader reader(file);
  return ScaleDown(reader.info, side);
}

// Whether the scans so far have given every bit of every component.
bool HasAllScans(jpeg_decompress_struct& info) {
  if (!jpeg_has_multiple_scans(&info)) return true;
  for (int c = 0; c < info.num_components; ++c) {
    if (info.comp_info[c].quant_table == nullptr) return false;  // Its first scan sets this.
    if (!info.progressive_mode) continue;
    const auto is_exact = [](int missing_bits) { return missing_bits == 0; };
    if (!std::ranges::all_of(std::span(info.coef_bits[c]), is_exact)) return false;
  }
  return true;
}

// Fills rows [first, end), and takes every byte of `file` for data.
int DecodeRows(std::string_view file, const Image& stored, JDIMENSION first, JDIMENSION end) {
  Reader reader(file);
  jpeg_decompress_struct& info = reader.info;
  const int orientation = ExifOrientation(reader.notes.exif);
  const bool inks = info.out_color_space == JCS_CMYK;
  if (!inks) info.out_color_space = JCS_RGB;
  if (stored.size != CheckedSize(info.image_width, info.image_height)) {
    ScaleDown(info, std::max(stored.size.width, stored.size.height));
  }
  jpeg_start_decompress(&info);
  if (reader.notes.ran_out && !HasAllScans(info)) throw BadImage::CutShort();
  RequireSize(stored, info.output_width, info.output_height);

  std::vector<uint8_t> cmyk(inks ? size_t{4} * stored.size.width : 0);
  std::array<JSAMPROW, 16> rows{};
  if (first > 0) jpeg_skip_scanlines(&info, first);
  while (info.output_scanline < end) {
    const JDIMENSION y = info.output_scanline;
    const auto count = inks ? 1 : std::min<JDIMENSION>(rows.size(), end - y);
    for (JDIMENSION i = 0; i < count; ++i) rows[i] = inks ? cmyk.data() : Row(stored, y + i);
    jpeg_read_scanlines(&info, rows.data(), count);
    if (inks) InksToRgb(cmyk.data(), stored.size.width, Row(stored, y));
  }
  if (end == info.output_height) jpeg_finish_decompress(&info);
  return orientation;
}

int DecodeBytes(std::string_view file, const Image& stored) {
  return DecodeRows(file, stored, 0, stored.size.height);
}

// Nothing if the file does not decode.
std::optional<size_t> HashOfPixels(std::string_view file, const Image& stored) {
  try {
    DecodeBytes(file, stored);
  } catch (const BadImage&) {
    return std::nullopt;
  }
  return std::hash<std::string_view>()(Text(stored.rgb.get(), stored.bytes()));
}

// Zeros are valid codes, so enough of them complete any image. But an encoder fills its last byte
// with ones. Final zeros are therefore data only if the very last bit is, and then changing that
// bit changes the outcome. This overwrites `stored`.
bool DecodesToItsLastBit(std::string_view file, const Image& stored) {
  const std::optional<size_t> pixels = HashOfPixels(file, stored);
  if (!pixels) return false;
  std::string changed(file);
  changed.back() = 1;
  return HashOfPixels(changed, stored) != pixels;
}

int Decode(std::string_view file, const Image& stored) {
  size_t length = WithoutTrailingZeros(file).size();
  if (length < file.size() && file[length - 1] == '\xFF') ++length;  // In data, 0xFF is FF 00.
  try {
    return DecodeBytes(file.substr(0, length), stored);
  } catch (const BadImage&) {
    if (length == file.size()) throw;
    // The data may end in a zero byte or two before the padding, or in many if there is no padding.
    for (const size_t end : std::set{length + 1, std::min(length + 2, file.size()), file.size()}) {
      const bool whole = DecodesToItsLastBit(file.substr(0, end), stored);
      if (whole) return DecodeBytes(file.substr(0, end), stored);
    }
    throw;
  }
}

// The thread with the lower rows must decode the upper ones' entropy codes too, to find where its
// own begin. So it gets fewer, the more so the more bytes there are to a pixel. Zero for no split.
JDIMENSION RowsOfUpperPart(std::string_view file, const Image& stored) {
  constexpr int64_t kFewestPixels = 200'000;  // Fewer take about as long as starting a thread.
  constexpr int64_t kPixelsAsSlowAsByte = 3;
  constexpr int64_t kRowStep = 32;  // A whole number of blocks at any subsampling.
  const int64_t pixels = stored.size.pixels();
  if (pixels < kFewestPixels) return 0;
  Reader reader(file);
  if (jpeg_has_multiple_scans(&reader.info) || reader.info.arith_code) return 0;
  const int64_t entropy = kPixelsAsSlowAsByte * std::ssize(file);
  return stored.size.height * (entropy + pixels) / (entropy + 2 * pixels) / kRowStep * kRowStep;
}

int DecodeOnTwoCores(std::string_view file, const Image& stored) {
  // Decode knows what to make of a file that ends in zeros.
  const JDIMENSION split = file.ends_with('\0') ? 0 : RowsOfUpperPart(file, stored);
  if (split == 0) return Decode(file, stored);
  std::future<int> upper = std::async([&] { return DecodeRows(file, stored, 0, split); });
  DecodeRows(file, stored, split, stored.size.height);
  return upper.get();
}

}  // namespace

constinit const Codec kJpeg = {"JPEG", Probe, Decode, Reduce, DecodeOnTwoCores};

}  // namespace boxserve
