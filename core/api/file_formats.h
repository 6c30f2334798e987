#pragma once

#include <filesystem>

#include "core/base/strings.h"

namespace boxserve {

// By name, since an ONNX file starts with nothing to know it by.
inline bool IsOnnxFile(const std::filesystem::path& file) {
  return Lowercase(file.extension().native()) == ".onnx";
}

}  // namespace boxserve
