#pragma once

#include <filesystem>
#include <string>

#include "core/api/calibration.h"

// NAME.calibration.json, which docs/int8.md describes.
namespace boxserve {

std::filesystem::path CalibrationFileOf(const std::filesystem::path& model);

// Throws FAILED_PRECONDITION if the file is missing, damaged, or was made for another digest.
Calibration ReadCalibration(const std::filesystem::path& model, const std::string& model_digest);

// A server that watches the folder sees all of it or nothing. Throws FAILED_PRECONDITION.
void WriteCalibration(const std::filesystem::path& model, const std::string& model_digest,
                      const Calibration& calibration);

}  // namespace boxserve
