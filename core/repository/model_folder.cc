#include "core/repository/model_folder.h"

#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <vector>

#include "core/base/error.h"
#include "core/base/text.h"

namespace boxserve {
namespace {

namespace fs = std::filesystem;

// Of two files with one name, the earlier extension wins.
constexpr std::array<std::string_view, 7> kExtensions = {".torchscript", ".ts",  ".pt", ".pt2",
                                                         ".pth",         ".pkl", ".pb"};

size_t Rank(const fs::path& file) {
  std::string extension = file.extension();
  for (char& c : extension) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return std::ranges::find(kExtensions, extension) - kExtensions.begin();
}

ModelFiles FilesOf(const fs::path& model) {
  for (const char* extension : {".yaml", ".yml", ".YAML", ".YML"}) {
    std::error_code ignored;
    fs::path yaml = fs::path(model).replace_extension(extension);
    if (fs::exists(yaml, ignored)) return {model, std::move(yaml)};
  }
  return {model, {}};
}

// `ancestors` stops a symlink from leading round in a circle.
void Scan(const fs::path& folder, const std::string& prefix, std::vector<fs::path> ancestors,
          std::map<std::string, ModelFiles>& models) {
  fs::path real = fs::canonical(folder);
  if (std::ranges::find(ancestors, real) != ancestors.end()) return;
  // A volume's lost+found is closed to most users, and must not hide the models beside it.
  const auto options = ancestors.empty() ? fs::directory_options::none
                                         : fs::directory_options::skip_permission_denied;
  ancestors.push_back(std::move(real));

  for (const fs::directory_entry& entry : fs::directory_iterator(folder, options)) {
    const fs::path& path = entry.path();
    if (path.filename().native().starts_with('.')) continue;
    std::error_code dangling;
    if (entry.is_directory(dangling)) {
      Scan(path, prefix + path.filename().native() + "/", ancestors, models);
    } else if (entry.is_regular_file(dangling) && Rank(path) < kExtensions.size()) {
      ModelFiles& files = models[ValidUtf8(prefix + path.stem().native())];
      if (files.model.empty() || Rank(path) < Rank(files.model)) files = FilesOf(path);
    }
  }
}

}  // namespace

std::map<std::string, ModelFiles> ScanModels(const fs::path& root) {
  std::map<std::string, ModelFiles> models;
  try {
    if (fs::is_regular_file(root)) {
      models[ValidUtf8(root.stem().native())] = FilesOf(root);
    } else {
      Scan(root, "", {}, models);
    }
  } catch (const fs::filesystem_error& error) {
    throw Error(Code::kNotFound,
                "Cannot read {}: {}. Give a TorchScript file, or a folder of them; "
                "`boxserve-models pull yolo11n --to DIR` fetches one.",
                Quoted((error.path1().empty() ? root : error.path1()).native()),
                error.code().message());
  }
  return models;
}

std::string FileStamp(const fs::path& file) {
  struct stat status = {};
  if (::stat(file.c_str(), &status) != 0) return "absent;";
  // The change time catches a copy that keeps the size and sets the old modification time.
  return fmt::format("{}:{}:{}:{}.{}:{}.{};", file.native(), status.st_ino, status.st_size,
                     status.st_mtim.tv_sec, status.st_mtim.tv_nsec, status.st_ctim.tv_sec,
                     status.st_ctim.tv_nsec);
}

}  // namespace boxserve
