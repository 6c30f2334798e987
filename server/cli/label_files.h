#pragma once

#include <filesystem>
#include <memory>
#include <set>

#include "boxserve/v1/detection.pb.h"
#include "server/cli/commands.h"
#include "server/cli/image_files.h"

namespace boxserve::cli {

// Writes a model's results as a dataset: links to the images in images/, and their labels.
class LabelFiles {
 public:
  // Throws if the folder has labels already, since someone may have corrected them.
  static std::unique_ptr<LabelFiles> Create(LabelFormat format, const std::filesystem::path& folder,
                                            const v1::Model& model);

  virtual ~LabelFiles() = default;

  // Both throw.
  void Add(const ImageFile& file, const v1::DetectResponse& response);
  virtual void Finish() = 0;

 protected:
  LabelFiles(std::filesystem::path folder, v1::Model model)
      : folder_(std::move(folder)), model_(std::move(model)) {}

  // `image` is within images/.
  virtual void Write(const std::filesystem::path& image, const v1::DetectResponse& response) = 0;

  // By class id. A model without labels has as many classes as have been seen.
  std::vector<std::string> ClassNames() const;

  const std::filesystem::path& folder() const { return folder_; }
  const v1::Model& model() const { return model_; }

 private:
  std::filesystem::path LinkImage(const ImageFile& file);

  std::filesystem::path folder_;
  v1::Model model_;
  std::set<std::filesystem::path> stems_;
  int classes_seen_ = 1;
};

}  // namespace boxserve::cli
