#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace boxserve {

// The first directory of a TIFF or BigTIFF file, read in place. An EXIF block is such a file too.
class TiffDirectory {
 public:
  enum Tag {
    kSubfileType = 254,
    kWidth = 256,
    kHeight = 257,
    kOrientation = 274,
    kDngVersion = 50706
  };

  // Borrows `file`. Throws BadImage.
  explicit TiffDirectory(std::string_view file);

  // The tag's first value, if it is an integer.
  std::optional<uint64_t> Find(Tag tag) const;

  // Where the entries end, and the link to the next page follows.
  uint64_t link_offset() const { return first_entry_ + entry_count_ * (4 + 2 * offset_bytes_); }

 private:
  uint64_t Read(uint64_t offset, int bytes) const;

  std::string_view file_;
  bool big_endian_ = false;
  int offset_bytes_ = 4;
  uint64_t first_entry_ = 0;
  uint64_t entry_count_ = 0;
};

// The orientation in an EXIF block, 1 to 8. As in viewers, a block that makes no sense means 1.
int ExifOrientation(std::string_view exif);

}  // namespace boxserve
