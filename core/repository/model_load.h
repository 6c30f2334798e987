#pragma once

#include <memory>
#include <optional>
#include <string>

#include "core/repository/folder_scanner.h"
#include "core/runtime/runtime.h"

namespace boxserve {

struct LoadResult {
  std::shared_ptr<Model> model;  // Null if it failed.
  std::string error;
  std::optional<FilesVersion> version;  // What it read, unless it never came back.
  std::string digest;
};

// Sets `labels_file` to the one that the YAML names, even if it then throws Error.
ModelConfig ReadModelConfig(const std::string& name, const ModelFiles& files,
                            std::filesystem::path& labels_file);

// Reads a model's YAML and has the runtime load it, which may hang. Never throws.
LoadResult LoadModel(Runtime& runtime, const std::string& name, const ModelFiles& files,
                     const std::stop_token& stop);

}  // namespace boxserve
