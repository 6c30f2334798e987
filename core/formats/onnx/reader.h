#pragma once

#include <filesystem>

#include "core/formats/onnx/model.h"

namespace boxserve::onnx {

// Throws FAILED_PRECONDITION or BadGraph. No tensor is allocated before its values are known to be
// there.
Model ReadModel(const std::filesystem::path& file);

}  // namespace boxserve::onnx
