#include <gif_lib.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/image/codecs/codec.h"

namespace boxserve {
namespace {

constexpr char kExtension = '!', kFrame = ',', kTrailer = ';';

// Walks over a file's blocks without decoding any.
class Blocks {
 public:
  explicit Blocks(std::string_view file) : file_(file), at_(13 + PaletteBytes(10)) {}

  uint64_t offset() const { return at_; }
  char kind() const { return Slice(file_, at_, 1)[0]; }
  bool AtEnd() const { return at_ == file_.size() || (kind() != kExtension && kind() != kFrame); }

  // Where the block's data starts. It comes in pieces, each after its length, up to an empty one.
  uint64_t first_piece() const { return at_ + (kind() == kFrame ? 11 + PaletteBytes(at_ + 9) : 2); }

  void Next() {
    at_ = first_piece();
    while (const uint64_t length = LittleEndian(file_, at_++, 1)) at_ += length;
  }

 private:
  uint64_t PaletteBytes(uint64_t flags_offset) const {
    const uint64_t flags = LittleEndian(file_, flags_offset, 1);
    return (flags & 0x80) != 0 ? uint64_t{6} << (flags & 7) : 0;
  }

  std::string_view file_;
  uint64_t at_;
};

// Moves to the first frame. Returns the colour index of whatever that frame does not cover.
int SeekFrame(std::string_view file, Blocks& blocks) {
  int background = 0;
  for (; blocks.kind() == kExtension; blocks.Next()) {
    const uint8_t* block = Bytes(Slice(file, blocks.offset(), 7));
    const bool transparent = block[1] == GRAPHICS_EXT_FUNC_CODE && (block[3] & 1) != 0;
    if (transparent) background = block[6];
  }
  if (blocks.kind() == kTrailer) throw BadImage::Damaged("it has no frame");
  if (blocks.kind() != kFrame) throw BadImage::Damaged("it has a block of an unknown kind");
  return background;
}

// As in browsers, the canvas grows to hold the first frame.
Size Probe(std::string_view file) {
  Blocks blocks(file);
  SeekFrame(file, blocks);
  const auto frame = [&](int field) { return LittleEndian(file, blocks.offset() + field, 2); };
  return CheckedSize(std::max(LittleEndian(file, 6, 2), frame(1) + frame(5)),
                     std::max(LittleEndian(file, 8, 2), frame(3) + frame(7)));
}

int OnRead(GifFileType* gif, GifByteType* into, int wanted) {
  auto& rest = *static_cast<std::string_view*>(gif->UserData);
  const size_t length = rest.copy(reinterpret_cast<char*>(into), wanted);
  rest.remove_prefix(length);
  return static_cast<int>(length);
}

[[noreturn]] void Fail(int code) {
  const char* text = GifErrorString(code);
  throw BadImage::Damaged(text != nullptr ? text : "its frame cannot be read");
}

// Indices past the palette's end are black. With no palette at all, they are levels of grey.
std::array<GifColorType, 256> Palette(const GifFileType& gif) {
  std::array<GifColorType, 256> colors{};
  if (const ColorMapObject* map = gif.Image.ColorMap ? gif.Image.ColorMap : gif.SColorMap) {
    std::copy_n(map->Colors, std::min(map->ColorCount, 256), colors.begin());
  } else {
    for (int i = 0; i < 256; ++i) std::memset(&colors[i], i, sizeof(GifColorType));
  }
  return colors;
}

// If the file stops within its first frame, a copy in which the frame is closed there. The codes
// end with one that is not zero, so no pixel is lost with the trailing zeros.
std::optional<std::string> CloseFirstFrame(std::string_view file) {
  Blocks blocks(file);
  SeekFrame(file, blocks);
  const std::string_view data = WithoutTrailingZeros(file);
  uint64_t at = blocks.first_piece();
  while (const uint64_t length = LittleEndian(data, at, 1)) {
    const uint64_t present = data.size() - at - 1;
    if (present <= length) {
      std::string closed(data);
      closed[at] = static_cast<char>(present);
      return closed + '\0';
    }
    at += 1 + length;
  }
  return std::nullopt;
}

int DecodeClosed(std::string_view file, const Image& stored) {
  Blocks blocks(file);
  const int background = SeekFrame(file, blocks);
  const uint64_t first_frame = blocks.offset();
  while (!blocks.AtEnd()) blocks.Next();  // Throws if any frame is cut short.

  std::string_view rest = file;
  int error = 0;
  const auto close = [](GifFileType* gif) { DGifCloseFile(gif, nullptr); };
  const std::unique_ptr<GifFileType, decltype(close)> gif(DGifOpen(&rest, OnRead, &error));
  if (!gif) Fail(error);
  rest = file.substr(first_frame + 1);
  if (DGifGetImageHeader(gif.get()) != GIF_OK) Fail(gif->Error);
  const GifImageDesc& frame = gif->Image;
  if (frame.Width == 0 || frame.Height == 0) throw BadImage::Damaged("its first frame is empty");

  const std::array<GifColorType, 256> palette = Palette(*gif);
  if (Size{frame.Width, frame.Height} != stored.size) {
    for (size_t i = 0; i < stored.bytes(); i += 3) {
      std::memcpy(stored.rgb.get() + i, &palette[background], 3);
    }
  }

  struct Pass {
    int first_row, step;
  };
  constexpr std::array<Pass, 4> kInterlaced = {{{0, 8}, {4, 8}, {2, 4}, {1, 2}}};
  constexpr std::array<Pass, 1> kPlain = {{{0, 1}}};
  std::vector<GifPixelType> indices(frame.Width);
  for (const Pass pass : frame.Interlace ? std::span<const Pass>(kInterlaced) : kPlain) {
    for (int y = pass.first_row; y < frame.Height; y += pass.step) {
      if (DGifGetLine(gif.get(), indices.data(), frame.Width) != GIF_OK) Fail(gif->Error);
      uint8_t* row = Row(stored, frame.Top + y) + frame.Left * 3;
      for (int x = 0; x < frame.Width; ++x) std::memcpy(row + x * 3, &palette[indices[x]], 3);
    }
  }
  return 1;
}

int Decode(std::string_view file, const Image& stored) {
  const std::optional<std::string> closed = CloseFirstFrame(file);
  if (!closed) return DecodeClosed(file, stored);
  try {
    return DecodeClosed(*closed, stored);
  } catch (const BadImage&) {
    throw BadImage::CutShort();
  }
}

}  // namespace

constinit const Codec kGif = {"GIF", Probe, Decode};

}  // namespace boxserve
