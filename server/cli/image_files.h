#pragma once

#include <filesystem>
#include <set>
#include <span>
#include <string>
#include <vector>

namespace boxserve::cli {

struct ImageFile {
  std::filesystem::path path;
  std::filesystem::path relative;  // Within the folder that was named; else just the file's name.
  std::string problem;             // Set for a folder that gave no images.
};

// Files stand for themselves, and folders for the images anywhere beneath them, in order of name.
// Hidden entries and the subfolder `skipped` are left out.
std::vector<ImageFile> FindImages(std::span<const std::filesystem::path> arguments,
                                  const std::filesystem::path& skipped = {});

// Names annotated images so that none replaces an input, or another of this run.
class OutputNames {
 public:
  OutputNames(std::filesystem::path folder, std::span<const ImageFile> inputs);

  // A PNG for a PNG, and a JPEG for the rest.
  std::filesystem::path Take(const ImageFile& input);

 private:
  std::filesystem::path folder_;
  std::set<std::filesystem::path> taken_;
};

}  // namespace boxserve::cli
