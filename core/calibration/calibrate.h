#pragma once

#include <filesystem>
#include <functional>
#include <string_view>

#include "core/calibration/agreement.h"
#include "core/image/image.h"

namespace boxserve {

struct CalibrationJob {
  static constexpr size_t kFewestPhotos = 8;

  std::filesystem::path model;  // Its YAML is read too.
  size_t photo_count = 0;
  std::function<Image(size_t index)> photo;
  std::function<void(std::string_view stage, size_t done, size_t total)> on_progress;
};

struct CalibrationReport {
  std::filesystem::path file;
  size_t photos_used = 0;
  size_t photos_held_back = 0;
  int layers = 0;
  int int8_layers = 0;  // On this CPU.
  bool has_vnni = false;

  // These are of the photos that were held back. The times are the network's medians.
  BoxAgreement agreement;
  double fp32_ms = 0;
  double int8_ms = 0;
};

// Measures the model on the CPU, and writes NAME.calibration.json beside it. Throws Error.
CalibrationReport Calibrate(const CalibrationJob& job);

}  // namespace boxserve
