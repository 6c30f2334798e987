#pragma once

#include <filesystem>
#include <map>
#include <string>

namespace boxserve {

struct ModelFiles {
  std::filesystem::path model;
  std::filesystem::path yaml;  // Empty if it has none.
};

// The models under a folder, by name, or the one model that `root` is. Files in formats that are
// easily mistaken for TorchScript are listed too, so that loading can say what they are.
// Throws Error if `root` cannot be read.
std::map<std::string, ModelFiles> ScanModels(const std::filesystem::path& root);

// Text that changes whenever the file is written, replaced, or reached through another symlink.
std::string FileStamp(const std::filesystem::path& file);

}  // namespace boxserve
