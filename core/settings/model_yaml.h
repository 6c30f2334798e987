#pragma once

#include <filesystem>

#include "core/api/model_config.h"

namespace boxserve {

// Reads a model's YAML. Sets `labels_file` if it names one, even when reading then fails, so that
// the caller can watch it. Throws FAILED_PRECONDITION with the line and the way out.
ModelConfig ReadModelYaml(const std::filesystem::path& yaml, std::filesystem::path& labels_file);

}  // namespace boxserve
