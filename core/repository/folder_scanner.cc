#include "core/repository/folder_scanner.h"

#include <algorithm>
#include <utility>

#include "core/base/log.h"
#include "core/base/strings.h"
#include "core/base/text.h"
#include "core/settings/calibration_file.h"

namespace boxserve {
namespace {

namespace fs = std::filesystem;

struct ConfigFolder {
  std::set<fs::path> yamls;
  std::vector<UnreadablePath> unreadable;
};

void ListConfigSubfolder(const fs::path& root, const fs::path& relative, ConfigFolder& config) {
  // Through ".", so that a folder which may be listed but not entered fails too.
  for (const fs::directory_entry& entry : fs::directory_iterator(root / relative / ".")) {
    const fs::path name = relative / entry.path().filename();
    if (name.filename().native().starts_with('.')) continue;
    try {
      const std::string extension = Lowercase(name.extension().native());
      if (!entry.is_directory()) {
        if (extension == ".yaml" || extension == ".yml") config.yamls.insert(root / name);
      } else {
        ListConfigSubfolder(root, name, config);  // A circle of links ends in an error.
      }
    } catch (const fs::filesystem_error& error) {
      config.unreadable.push_back({ValidUtf8(name.native()), error.code().message()});
    }
  }
}

ConfigFolder ListConfigFolder(const fs::path& root) {
  ConfigFolder config;
  try {
    ListConfigSubfolder(root, {}, config);
  } catch (const fs::filesystem_error& error) {
    throw Error(Code::kNotFound,
                "Cannot read --model-config {}: {}. Give a folder that holds NAME.yaml for each "
                "model to configure, or leave the flag out.",
                Quoted(root.native()), error.code().message());
  }
  return config;
}

const UnreadablePath* PathThatHides(const std::string& model,
                                    const std::vector<UnreadablePath>& unreadable) {
  const auto found =
      std::ranges::find_if(unreadable, [&](const auto& path) { return path.MayHold(model); });
  return found == unreadable.end() ? nullptr : &*found;
}

int64_t FileBytes(const fs::path& file) {
  std::error_code error;
  const uintmax_t bytes = fs::file_size(file, error);
  return error ? 0 : static_cast<int64_t>(bytes);
}

}  // namespace

Error NoSuchModel(std::string_view name, const std::vector<std::string>& names) {
  const std::string missing =
      name.empty() ? "There is no model" : "There is no model " + Quoted(name);
  if (names.empty()) {
    return {Code::kNotFound,
            "{}: the model folder is empty. `boxserve-models pull yolox_s --to DIR` fetches one.",
            missing};
  }
  return {Code::kNotFound, "{}. {}The models are {}.", missing, DidYouMean(name, names),
          ListSome(names)};
}

void FilesVersion::AddNamed(const fs::path& file) {
  if (file.empty()) return;  // A model that names no labels file has not changed by being loaded.
  named.push_back(file);
  named_stamp += FileStamp(file);
}

FilesVersion VersionOf(const ModelFiles& files, const NamedFiles& named) {
  FilesVersion version = {FileStamp(files.model) + FileStamp(files.yaml) +
                          FileStamp(files.rival_yaml) + FileStamp(CalibrationFileOf(files.model))};
  for (const fs::path& file : named) version.AddNamed(file);
  return version;
}

void FolderScanner::ApplyConfigFolder(const KnownModels& known, Listing& listing) const {
  ConfigFolder config = ListConfigFolder(options_.model_config);
  for (auto& [name, files] : listing.models) {
    ModelFiles configured = FindModelYaml(options_.model_config, name, files.model);
    if (configured.yaml.empty()) continue;
    config.yamls.erase(configured.yaml);
    config.yamls.erase(configured.rival_yaml);
    for (const fs::path& unread : configured.unread_yamls) config.yamls.erase(unread);
    files = std::move(configured);
  }
  for (const auto& [name, named] : known) {
    for (const fs::path& file : named) config.yamls.erase(file);
  }
  for (const fs::path& yaml : config.yamls) {
    const std::string name = yaml.lexically_relative(options_.model_config).replace_extension();
    if (PathThatHides(name, listing.unreadable) != nullptr) continue;
    listing.warnings.insert(fmt::format("--model-config holds {}, which matches no model. {}",
                                        Quoted(name + yaml.extension().native()),
                                        NoSuchModel(name, NamesIn(listing.models)).what()));
  }

  // A model whose YAML may be out of reach must not be loaded with default settings.
  for (const std::string& name : NamesIn(listing.models)) {
    const UnreadablePath* hiding = PathThatHides(name, config.unreadable);
    if (hiding == nullptr) continue;
    listing.models.erase(name);
    listing.warnings.insert(
        fmt::format("Cannot read {} in --model-config: {}. Its models are left as they are.",
                    Quoted(hiding->name), hiding->reason));
  }
  std::ranges::move(config.unreadable, std::back_inserter(listing.unreadable));
}

FolderScanner::Listing FolderScanner::List(const KnownModels& known) const {
  Listing listing;
  if (options_.models.empty()) return listing;
  listing.models = ScanModels(options_.models, &listing.unreadable);
  for (const auto& [name, named] : known) {
    const UnreadablePath* hiding = PathThatHides(name, listing.unreadable);
    if (hiding == nullptr) continue;
    listing.warnings.insert(fmt::format("Cannot read {}: {}. Its models are left as they are.",
                                        Quoted(hiding->name), hiding->reason));
  }
  if (!options_.model_config.empty()) ApplyConfigFolder(known, listing);

  if (options_.only_model.empty()) return listing;
  if (!listing.models.contains(options_.only_model)) {
    throw NoSuchModel(options_.only_model, NamesIn(listing.models));
  }
  std::erase_if(listing.models,
                [&](const auto& each) { return each.first != options_.only_model; });
  return listing;
}

ScanResult FolderScanner::Scan(const KnownModels& known, bool at_once) {
  // After a scan that throws, nothing counts as having stayed the same.
  const auto versions_before = std::exchange(last_versions_, {});
  const Listing listing = List(known);
  for (const std::string& warning : listing.warnings) {
    if (!last_warnings_.contains(warning)) log::Warning("{}", warning);
  }
  last_warnings_ = listing.warnings;

  ScanResult result;
  for (const auto& [name, files] : listing.models) {
    const FilesVersion version =
        VersionOf(files, known.contains(name) ? known.at(name) : NamedFiles());
    last_versions_[name] = version;
    const bool same = versions_before.contains(name) && versions_before.at(name) == version;
    if (same || at_once) {
      result.settled[name] = {files, version, FileBytes(files.model)};
    } else {
      result.unsettled.insert(name);
    }
  }

  const auto missing_before = std::exchange(last_missing_, {});
  for (const auto& [name, named] : known) {
    if (listing.models.contains(name)) continue;
    const bool out_of_reach = PathThatHides(name, listing.unreadable) != nullptr;
    if (!out_of_reach) last_missing_.insert(name);
    const bool removed = !out_of_reach && (at_once || missing_before.contains(name));
    if (!removed) result.unsettled.insert(name);
  }
  return result;
}

}  // namespace boxserve
