#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "core/api/options.h"
#include "core/base/error.h"
#include "core/repository/model_folder.h"

namespace boxserve {

// The files that a model or its YAML names: weights and labels. Unknown until a load has read
// those.
using NamedFiles = std::vector<std::filesystem::path>;

// Which version of a model's files is meant. See FileStamp.
struct FilesVersion {
  void AddNamed(const std::filesystem::path& file);

  std::string stamp;  // Of the model's file and its YAML.
  NamedFiles named;
  std::string named_stamp;

  bool operator==(const FilesVersion&) const = default;
};

FilesVersion VersionOf(const ModelFiles& files, const NamedFiles& named);

struct ScannedModel {
  ModelFiles files;
  FilesVersion version;
  int64_t file_bytes = 0;
};

// What to act on. A model that neither member names has been removed.
struct ScanResult {
  std::map<std::string, ScannedModel> settled;
  std::set<std::string> unsettled;  // Changing, just gone, or out of reach: to be left as they are.
};

// Reads --models and --model-config. It acts only on what has stayed the same since the last scan,
// so that a file is not read in the middle of a copy, nor a model dropped in the middle of a swap.
// Not thread-safe.
class FolderScanner {
 public:
  // The models that are being served.
  using KnownModels = std::map<std::string, NamedFiles>;

  explicit FolderScanner(const EngineOptions& options) : options_(options) {}

  // `at_once` takes everything as settled. Throws Error if either folder cannot be read.
  ScanResult Scan(const KnownModels& known, bool at_once);

 private:
  struct Listing {
    std::map<std::string, ModelFiles> models;
    std::vector<UnreadablePath> unreadable;
    std::set<std::string> warnings;
  };

  Listing List(const KnownModels& known) const;
  void ApplyConfigFolder(const KnownModels& known, Listing& listing) const;

  const EngineOptions& options_;
  std::map<std::string, FilesVersion> last_versions_;
  std::set<std::string> last_missing_;
  std::set<std::string> last_warnings_;
};

// NOT_FOUND, with the nearest of `names`. An empty `name` means any model.
Error NoSuchModel(std::string_view name, const std::vector<std::string>& names);

template <typename Map>
std::vector<std::string> NamesIn(const Map& models) {
  std::vector<std::string> names;
  names.reserve(models.size());
  for (const auto& [name, value] : models) names.push_back(name);
  return names;
}

}  // namespace boxserve
