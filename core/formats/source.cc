#include "core/formats/source.h"

#include <algorithm>

#include "core/api/file_formats.h"
#include "core/formats/onnx/external_data.h"
#include "core/formats/onnx/onnx_file.h"
#include "core/formats/torchscript/script_file.h"

namespace boxserve {

bool GraphFacts::HasWeight(std::string_view part) const {
  const auto holds = [&](const std::string& name) { return name.find(part) != std::string::npos; };
  return std::ranges::any_of(weight_names, holds);
}

bool GraphFacts::HasClass(std::string_view start) const {
  return std::ranges::any_of(classes, [&](const auto& name) { return name.starts_with(start); });
}

bool GraphFacts::HasPackage(std::string_view package) const {
  const std::string start = std::string(package) + ".";
  return std::ranges::any_of(modules,
                             [&](const auto& name) { return (name + ".").starts_with(start); });
}

std::unique_ptr<Source> OpenSource(const std::filesystem::path& file, std::stop_token stop) {
  if (IsOnnxFile(file)) return onnx::OpenFile(file, std::move(stop));
  return OpenScriptFile(file, std::move(stop));
}

std::vector<std::filesystem::path> WeightFilesOf(const std::filesystem::path& file) {
  return IsOnnxFile(file) ? onnx::ExternalFilesOf(file) : std::vector<std::filesystem::path>();
}

}  // namespace boxserve
