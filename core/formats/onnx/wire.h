#pragma once

#include <filesystem>

#include "core/formats/onnx/model.pb.h"

namespace boxserve::onnx {

// Throws FAILED_PRECONDITION. The result takes memory in proportion to the file.
wire::Model ParseFile(const std::filesystem::path& file);

}  // namespace boxserve::onnx
