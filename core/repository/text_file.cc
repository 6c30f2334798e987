#include "core/repository/text_file.h"

#include <algorithm>
#include <fstream>

#include "core/base/error.h"
#include "core/base/text.h"

namespace boxserve {
namespace {

namespace fs = std::filesystem;

constexpr uintmax_t kLargestFile = 16 << 20;

[[noreturn]] void RefuseText(const fs::path& file, std::string_view problem) {
  throw Error(Code::kFailedPrecondition, "{} {}", Quoted(file.filename().native()), problem);
}

std::string FromUtf16(std::string_view bytes, bool big_endian) {
  std::u16string units;
  for (size_t i = 0; i + 1 < bytes.size(); i += 2) {
    const auto first = static_cast<uint8_t>(bytes[i]);
    const auto second = static_cast<uint8_t>(bytes[i + 1]);
    units += static_cast<char16_t>(big_endian ? first << 8 | second : second << 8 | first);
  }
  return fs::path(units).native();  // The standard library's one converter that is not deprecated.
}

}  // namespace

std::string ReadTextFile(const fs::path& file) {
  std::error_code error;
  const uintmax_t size = fs::file_size(file, error);
  if (error) RefuseText(file, fmt::format("cannot be read: {}.", error.message()));
  if (size > kLargestFile) RefuseText(file, "is over 16 MiB, so it is not the text file expected.");

  std::string text(size, '\0');
  if (!std::ifstream(file, std::ios::binary)
           .read(text.data(), static_cast<std::streamsize>(size))) {
    RefuseText(file, "cannot be read. Check its permissions.");
  }
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    try {
      text = FromUtf16(text, text[0] == '\xFE');
    } catch (const fs::filesystem_error&) {
      RefuseText(file, "is damaged UTF-16. Save it as UTF-8.");
    }
  }
  if (text.starts_with("\uFEFF")) text.erase(0, 3);
  if (text.find('\0') != std::string::npos || ValidUtf8(text) != text) {
    RefuseText(file, "is not UTF-8 text. Save it as UTF-8.");
  }

  std::string lines;
  char previous = '\0';
  for (const char c : text) {
    if (c != '\n' || previous != '\r') lines += c == '\r' ? '\n' : c;
    previous = c;
  }
  if (lines.ends_with('\x1A')) lines.pop_back();  // The end-of-file mark that `copy` appends.
  return lines;
}

}  // namespace boxserve
