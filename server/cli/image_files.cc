#include "server/cli/image_files.h"

#include <algorithm>
#include <string_view>

#include "core/base/strings.h"

namespace boxserve::cli {
namespace {

namespace fs = std::filesystem;

// HEIC is among them so that it is refused by name, and not passed over in silence.
constexpr std::string_view kExtensions[] = {".jpg", ".jpeg", ".jfif", ".png",  ".webp", ".gif",
                                            ".bmp", ".tif",  ".tiff", ".avif", ".heic", ".heif"};

std::string LowerExtension(const fs::path& path) { return Lowercase(path.extension().native()); }

fs::path Identity(const fs::path& path) {
  std::error_code error;
  const fs::path resolved = fs::weakly_canonical(fs::absolute(path), error);
  return error ? path : resolved;
}

void Walk(const fs::path& folder, const fs::path& relative, const fs::path& skipped,
          std::vector<ImageFile>& found) {
  std::error_code error;
  std::vector<fs::path> entries;
  for (fs::directory_iterator it(folder, error), end; !error && it != end; it.increment(error)) {
    if (!it->path().filename().string().starts_with('.')) entries.push_back(it->path());
  }
  if (error) found.push_back({folder, relative, "Cannot list the folder: " + error.message()});
  std::ranges::sort(entries);
  for (const fs::path& entry : entries) {
    // Links to folders are not followed, since they may form a loop.
    if (fs::is_directory(fs::symlink_status(entry, error))) {
      if (!fs::equivalent(entry, skipped, error)) {
        Walk(entry, relative / entry.filename(), skipped, found);
      }
    } else if (std::ranges::count(kExtensions, LowerExtension(entry)) > 0) {
      found.push_back({entry, relative / entry.filename()});
    }
  }
}

}  // namespace

std::vector<ImageFile> FindImages(std::span<const fs::path> arguments, const fs::path& skipped) {
  std::vector<ImageFile> found;
  for (const fs::path& argument : arguments) {
    std::error_code ignored;
    if (!fs::is_directory(argument, ignored)) {
      found.push_back({argument, argument.filename()});
      continue;
    }
    const size_t before = found.size();
    Walk(argument, {}, skipped, found);
    if (found.size() == before) found.push_back({argument, {}, "The folder holds no images."});
  }
  return found;
}

OutputNames::OutputNames(fs::path folder, std::span<const ImageFile> inputs)
    : folder_(std::move(folder)) {
  for (const ImageFile& input : inputs) taken_.insert(Identity(input.path));
}

fs::path OutputNames::Take(const ImageFile& input) {
  const std::string stem = (folder_ / input.relative).replace_extension();
  const char* extension = LowerExtension(input.path) == ".png" ? ".png" : ".jpg";
  fs::path name = stem + extension;
  for (int copy = 2; !taken_.insert(Identity(name)).second; ++copy) {
    name = stem + "-" + std::to_string(copy) + extension;
  }
  return name;
}

}  // namespace boxserve::cli
