#include "core/formats/model_file.h"

#include <cstring>
#include <fstream>

#include "core/base/strings.h"

namespace boxserve {

std::string FirstBytes(const std::filesystem::path& file) {
  std::ifstream stream(file, std::ios::binary);
  if (!stream) RefuseFile(file, "cannot be opened: {}.", std::strerror(errno));
  std::string bytes(32, '\0');
  stream.read(bytes.data(), std::ssize(bytes));
  bytes.resize(stream.gcount());

  if (bytes.empty()) RefuseFile(file, "is empty. Copy or export it again.");
  if (bytes.starts_with("version https://git-lfs")) {
    RefuseFile(file, "is a Git LFS pointer, not the model. Run `git lfs pull`.");
  }
  const std::string text = Lowercase(Trim(bytes));
  if (text.starts_with("<!doctype html") || text.starts_with("<html")) {
    RefuseFile(file, "is a web page, not the model. Download the file that the page links to.");
  }
  return bytes;
}

}  // namespace boxserve
