#include "core/repository/model_load.h"

#include "core/base/log.h"
#include "core/base/text.h"
#include "core/repository/digest.h"
#include "core/settings/calibration_file.h"
#include "core/settings/model_yaml.h"

namespace boxserve {
namespace {

// Requests may be waiting, and should not fail because the file was swapped at that moment.
constexpr int kMostReads = 3;

LoadResult LoadOnce(Runtime& runtime, const std::string& name, const ModelFiles& files,
                    const std::stop_token& stop) {
  // Stamps come before reads, so that the next scan sees a change made in between.
  FilesVersion version = VersionOf(files, {});
  LoadResult result;
  const NamedFiles weights = runtime.WeightFiles(files.model);
  for (const auto& file : weights) version.AddNamed(file);
  std::filesystem::path labels_file;
  std::optional<ModelConfig> config;
  try {
    config = ReadModelConfig(name, files, labels_file);
    version.AddNamed(labels_file);
    const auto digest = [&] { return ModelDigest(files.model, weights, stop); };
    config->read_calibration = [&] { return ReadCalibration(files.model, digest()); };
    // The digest comes last, so that a huge file which is no model is refused without being read.
    std::shared_ptr<Model> model = runtime.Load(name, files.model, *config, stop);
    result.digest = digest();
    result.model = std::move(model);
  } catch (const std::exception& error) {
    result.error = ValidUtf8(error.what());
  }
  if (!config) version.AddNamed(labels_file);
  result.version = std::move(version);
  return result;
}

}  // namespace

ModelConfig ReadModelConfig(const std::string& name, const ModelFiles& files,
                            std::filesystem::path& labels_file) {
  RequireOneYaml(files);
  ModelConfig config = files.yaml.empty() ? ModelConfig() : ReadModelYaml(files.yaml, labels_file);
  for (const auto& unread : files.unread_yamls) {
    if (unread == labels_file) continue;
    log::Warning("Model {} does not read {}. To use it, make it the model's only YAML, {}.",
                 Quoted(name), Quoted(unread.filename().native()), Quoted(name + ".yaml"));
  }
  return config;
}

LoadResult LoadModel(Runtime& runtime, const std::string& name, const ModelFiles& files,
                     const std::stop_token& stop) {
  for (int read = 1;; ++read) {
    const std::string stamp = FileStamp(files.model);
    LoadResult result = LoadOnce(runtime, name, files, stop);
    if (FileStamp(files.model) == stamp) return result;
    if (read == kMostReads || stop.stop_requested()) {
      return {.error = "The file changed while it was read. It will be read again.",
              .version = std::move(result.version)};
    }
  }
}

}  // namespace boxserve
