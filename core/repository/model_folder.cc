#include "core/repository/model_folder.h"

#include <sys/stat.h>
#include <zip.h>

#include <algorithm>
#include <array>
#include <memory>
#include <vector>

#include "core/api/file_formats.h"
#include "core/base/error.h"
#include "core/base/strings.h"
#include "core/base/text.h"

namespace boxserve {
namespace {

namespace fs = std::filesystem;

// Of two files with one name, the earlier extension wins.
constexpr auto kExtensions = std::to_array<std::string_view>(
    {".torchscript", ".ts", ".pt", ".onnx", ".pt2", ".pth", ".pkl", ".pb"});

// Of two YAMLs that differ only in these, the earlier wins.
constexpr std::array<const char*, 4> kYamlExtensions = {".yaml", ".yml", ".YAML", ".YML"};

// What training tools write. Nothing ties one to a particular model.
constexpr std::array<const char*, 3> kDatasetYamls = {"data.yaml", "dataset.yaml", "metadata.yaml"};

size_t Rank(const fs::path& file) {
  return std::ranges::find(kExtensions, Lowercase(file.extension().native())) - kExtensions.begin();
}

// Both are zip archives, and only TorchScript has constants.
bool IsCheckpoint(const fs::path& file) {
  const std::unique_ptr<zip_t, decltype(&zip_discard)> archive(
      zip_open(file.c_str(), ZIP_RDONLY, nullptr), zip_discard);
  return archive && zip_name_locate(archive.get(), "constants.pkl", ZIP_FL_NODIR) < 0;
}

// Exporters write NAME.onnx beside the checkpoint NAME.pt, which cannot be served.
bool Outranks(const fs::path& a, const fs::path& b) {
  if (Rank(a) > Rank(b)) return !Outranks(b, a);
  const bool is_pt = Lowercase(a.extension().native()) == ".pt";
  return Rank(a) < Rank(b) && !(is_pt && IsOnnxFile(b) && IsCheckpoint(a));
}

bool Exists(const fs::path& file) {
  std::error_code ignored;
  return fs::exists(file, ignored);
}

std::vector<fs::path> YamlsCalled(const fs::path& base) {
  std::vector<fs::path> found;
  for (const char* extension : kYamlExtensions) {
    fs::path yaml = base.native() + extension;
    // Where case does not count, as on a Windows share, two spellings reach one file.
    std::error_code ignored;
    const auto is_same = [&](const fs::path& other) {
      return fs::equivalent(yaml, other, ignored);
    };
    if (Exists(yaml) && std::ranges::none_of(found, is_same)) found.push_back(std::move(yaml));
  }
  return found;
}

bool IsModelName(const fs::path& base) {
  return std::ranges::any_of(kExtensions, [&](std::string_view extension) {
    return Exists(base.native() + std::string(extension));
  });
}

ModelFiles FilesOf(const fs::path& model) {
  ModelFiles files = FindModelYaml(model.parent_path(), model.stem(), model);
  if (!files.yaml.empty()) return files;
  for (const char* name : kDatasetYamls) {
    const fs::path yaml = model.parent_path() / name;
    if (Exists(yaml) && !IsModelName(yaml.parent_path() / yaml.stem())) {
      files.unread_yamls.push_back(yaml);
    }
  }
  return files;
}

struct FolderScan {
  std::map<std::string, ModelFiles> models;
  std::vector<UnreadablePath> unreadable;

  // `ancestors` stops a symlink from leading round in a circle.
  void AddFolder(const fs::path& folder, const std::string& prefix,
                 std::vector<fs::path> ancestors) {
    fs::path real = fs::canonical(folder);
    if (std::ranges::find(ancestors, real) != ancestors.end()) return;
    ancestors.push_back(std::move(real));

    // Through ".", so that a folder which may be listed but not entered fails too.
    for (const fs::directory_entry& entry : fs::directory_iterator(folder / ".")) {
      const fs::path file_name = entry.path().filename();
      if (file_name.native().starts_with('.')) continue;
      const std::string name = prefix + file_name.native();
      try {
        AddEntry(folder / file_name, name, ancestors);
      } catch (const fs::filesystem_error& error) {
        // A volume's lost+found is closed to most users, and must not hide the models beside it.
        unreadable.push_back({ValidUtf8(name), error.code().message()});
      }
    }
  }

  void AddEntry(const fs::path& path, const std::string& name,
                const std::vector<fs::path>& ancestors) {
    const fs::file_status status = fs::status(path);  // A dangling link does not throw.
    if (fs::is_directory(status)) {
      AddFolder(path, name + "/", ancestors);
    } else if (fs::is_regular_file(status) && Rank(path) < kExtensions.size()) {
      ModelFiles& files = models[ValidUtf8(fs::path(name).replace_extension().native())];
      if (files.model.empty() || Outranks(path, files.model)) files = FilesOf(path);
    }
  }
};

}  // namespace

bool UnreadablePath::MayHold(std::string_view model) const {
  const bool is_its_file =
      Rank(name) < kExtensions.size() && fs::path(name).replace_extension().native() == model;
  return is_its_file || model.starts_with(name + "/");
}

std::map<std::string, ModelFiles> ScanModels(const fs::path& root,
                                             std::vector<UnreadablePath>* unreadable) {
  FolderScan scan;
  try {
    if (fs::is_regular_file(root)) {
      scan.models[ValidUtf8(root.stem().native())] = FilesOf(root);
    } else {
      scan.AddFolder(root, "", {});
    }
  } catch (const fs::filesystem_error& error) {
    throw Error(Code::kNotFound,
                "Cannot read {}: {}. Give a TorchScript or ONNX file, or a folder of them; "
                "`boxserve-models pull yolox_s --to DIR` fetches one.",
                Quoted(root.native()), error.code().message());
  }
  if (unreadable != nullptr) std::ranges::move(scan.unreadable, std::back_inserter(*unreadable));
  return scan.models;
}

ModelFiles FindModelYaml(const fs::path& folder, const std::string& name, const fs::path& model) {
  const fs::path base = folder / name;
  const std::vector<fs::path> by_name = YamlsCalled(base);
  // `a.torchscript.yaml` is first of all the YAML of `a.torchscript.pt`.
  std::vector<fs::path> others;
  if (!IsModelName(model)) others = YamlsCalled(base.native() + model.extension().native());
  // Notepad adds an extension of its own, and Windows hides it.
  if (fs::path notepad = base.native() + ".yaml.txt"; Exists(notepad)) {
    others.push_back(std::move(notepad));
  }

  ModelFiles files{.model = model};
  if (!by_name.empty()) {
    files.yaml = by_name[0];
    files.unread_yamls.assign(by_name.begin() + 1, by_name.end());
    std::ranges::copy(others, std::back_inserter(files.unread_yamls));
  } else if (!others.empty()) {
    files.yaml = others[0];
    if (others.size() > 1) files.rival_yaml = others[1];
  }
  return files;
}

void RequireOneYaml(const ModelFiles& files) {
  if (files.rival_yaml.empty()) return;
  throw Error(Code::kFailedPrecondition, "Both {} and {} hold this model's settings. Keep one.",
              Quoted(files.yaml.filename().native()), Quoted(files.rival_yaml.filename().native()));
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
