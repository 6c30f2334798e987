#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "core/api/model_config.h"
#include "core/api/size.h"

namespace boxserve {

// What a file says of itself. It may be wrong, so families try what they can before trusting it.
struct Metadata {
  std::string family;
  std::vector<std::string> labels;

  // From the config.txt of Ultralytics and YOLOv5.
  std::string task;
  std::string head;
  std::optional<Size> input_size;
  std::optional<bool> dynamic;
  int batch = 1;
  int stride = 32;
  int channels = 3;
  int keypoint_count = 0;
  int keypoint_values = 0;

  // From the boxserve.json of our exporter.
  std::optional<int> min_size;
  std::optional<int> max_size;
  std::optional<std::array<float, 3>> mean;
  std::optional<std::array<float, 3>> deviation;
  std::optional<double> scale;
  std::optional<Scoring> scoring;
  std::optional<Resize> resize;
};

// Either text may be empty. Throws FAILED_PRECONDITION if one is malformed.
Metadata ParseMetadata(const std::string& config_txt, const std::string& boxserve_json);

}  // namespace boxserve
