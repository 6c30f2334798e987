#include "server/files.h"

#include <array>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <system_error>

#include "core/base/error.h"
#include "core/base/text.h"

namespace boxserve {
namespace {

// Protobuf carries less than 2 GiB, and a device file may never end.
constexpr size_t kLargestFile = size_t{1} << 30;

using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

Error Cannot(std::string_view verb, const std::filesystem::path& path, int error) {
  return Error(Code::kInvalidArgument, "Cannot {} '{}': {}.", verb, Printable(path.string()),
               std::generic_category().message(error));
}

}  // namespace

std::string ReadFile(const std::filesystem::path& path) {
  const File file(std::fopen(path.c_str(), "rbe"), std::fclose);
  if (!file) throw Cannot("read", path, errno);
  std::string bytes;
  std::array<char, 1 << 16> chunk{};
  while (const size_t count = std::fread(chunk.data(), 1, chunk.size(), file.get())) {
    if (bytes.size() + count > kLargestFile) throw Cannot("read", path, EFBIG);
    bytes.append(chunk.data(), count);
  }
  if (std::ferror(file.get())) throw Cannot("read", path, errno);
  return bytes;
}

void WriteFile(const std::filesystem::path& path, std::string_view bytes) {
  const File file(std::fopen(path.c_str(), "wbe"), std::fclose);
  if (!file || std::fwrite(bytes.data(), 1, bytes.size(), file.get()) != bytes.size() ||
      std::fflush(file.get()) != 0) {
    throw Cannot("write", path, errno);
  }
}

}  // namespace boxserve
