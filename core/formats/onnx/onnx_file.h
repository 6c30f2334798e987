#pragma once

#include "core/formats/source.h"

namespace boxserve::onnx {

// As OpenSource.
std::unique_ptr<Source> OpenFile(const std::filesystem::path& file, std::stop_token stop);

}  // namespace boxserve::onnx
