#pragma once

#include <filesystem>
#include <string_view>

#include "boxserve/v1/detection.pb.h"

namespace boxserve::cli {

// Writes the upright image with its boxes, labels, keypoints and masks. The extension of `output`
// chooses the format. Throws.
void Draw(std::string_view image_file, const v1::DetectResponse& response,
          const std::filesystem::path& output);

}  // namespace boxserve::cli
