#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace boxserve {

struct ModelFiles {
  std::filesystem::path model;
  std::filesystem::path yaml;        // Empty if it has none.
  std::filesystem::path rival_yaml;  // One with as good a claim as `yaml`, which is an error.
  std::vector<std::filesystem::path> unread_yamls;  // Seemingly meant for it, but not its YAML.
};

// A subfolder, or the target of a link, that is there but cannot be read.
struct UnreadablePath {
  std::string name;  // Relative to the root, as a model's name is.
  std::string reason;

  // Whether the model may still be there, though the scan did not list it.
  bool MayHold(std::string_view model) const;
};

// The models under a folder, by name, or the one model that `root` is. Files in formats that are
// easily mistaken for models are listed too, so that loading can say what they are.
// Throws Error if `root` cannot be read. What cannot be read below it is added to `unreadable`.
std::map<std::string, ModelFiles> ScanModels(const std::filesystem::path& root,
                                             std::vector<UnreadablePath>* unreadable = nullptr);

// `model`, which is served as `name`, with the YAML that `folder` holds for that name, if any.
ModelFiles FindModelYaml(const std::filesystem::path& folder, const std::string& name,
                         const std::filesystem::path& model);

// Throws FAILED_PRECONDITION if the model has a rival YAML.
void RequireOneYaml(const ModelFiles& files);

// Text that changes whenever the file is written, replaced, or reached through another symlink.
std::string FileStamp(const std::filesystem::path& file);

}  // namespace boxserve
