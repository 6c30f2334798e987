#include "core/settings/text_file.h"

#include <iconv.h>

#include <fstream>
#include <optional>

#include "core/base/error.h"
#include "core/base/text.h"

namespace boxserve {
namespace {

namespace fs = std::filesystem;

constexpr uintmax_t kLargestFile = 16 << 20;

[[noreturn]] void RefuseText(const fs::path& file, std::string_view problem) {
  throw Error(Code::kFailedPrecondition, "{} {}", Quoted(file.filename().native()), problem);
}

std::optional<std::string> Utf16ToUtf8(std::string utf16) {
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  if (reinterpret_cast<intptr_t>(converter) == -1) return std::nullopt;
  std::string utf8(utf16.size() * 2, '\0');
  char* from = utf16.data();
  char* to = utf8.data();
  size_t unread = utf16.size();
  size_t room = utf8.size();
  iconv(converter, &from, &unread, &to, &room);
  iconv_close(converter);
  // One byte over is a line end or an end-of-file mark that a shell appended.
  if (unread > 1) return std::nullopt;
  utf8.resize(utf8.size() - room);
  return utf8;
}

// Windows writes "\r\r\n" when a program puts "\r\n" through its text mode.
std::string WithUnixLineEnds(std::string_view text) {
  std::string lines;
  while (!text.empty()) {
    const size_t length = text.starts_with("\r\r\n") ? 3 : text.starts_with("\r\n") ? 2 : 1;
    lines += text[0] == '\r' ? '\n' : text[0];
    text.remove_prefix(length);
  }
  return lines;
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
    std::optional<std::string> utf8 = Utf16ToUtf8(std::move(text));
    if (!utf8) RefuseText(file, "is damaged UTF-16. Save it as UTF-8.");
    text = std::move(*utf8);
  }
  if (text.starts_with("\uFEFF")) text.erase(0, 3);
  if (text.find('\0') != std::string::npos || ValidUtf8(text) != text) {
    RefuseText(file, "is not UTF-8 text. Save it as UTF-8.");
  }
  if (text.ends_with('\x1A')) text.pop_back();  // The end-of-file mark that `copy` appends.
  return WithUnixLineEnds(text);
}

}  // namespace boxserve
