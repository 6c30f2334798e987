#include "core/settings/calibration_file.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <nlohmann/json.hpp>

#include "core/base/error.h"
#include "core/base/text.h"
#include "core/settings/text_file.h"

namespace boxserve {
namespace {

constexpr int kCalibrationFormat = 1;

CalibratedLayer LayerFrom(const nlohmann::json& entry) {
  CalibratedLayer layer = {{entry.at("shape"), entry.at("norm"), entry.at("projection")},
                           entry.at("lowest"),
                           entry.at("highest"),
                           entry.at("mean")};
  for (const std::vector<float>* values : {&layer.lowest, &layer.highest, &layer.mean}) {
    const auto is_sane = [](float value) { return std::abs(value) < 1e30F; };
    if (std::ssize(*values) != layer.key.shape[1] || !std::ranges::all_of(*values, is_sane)) {
      throw std::invalid_argument("a layer lacks a number for each of its inputs");
    }
  }
  return layer;
}

std::string LineOf(const CalibratedLayer& layer) {
  const auto list = [](const auto& values) { return fmt::format("[{}]", fmt::join(values, ",")); };
  return fmt::format(
      R"({{"shape":{},"norm":{},"projection":{},"lowest":{},"highest":{},"mean":{}}})",
      list(layer.key.shape), layer.key.norm, layer.key.projection, list(layer.lowest),
      list(layer.highest), list(layer.mean));
}

}  // namespace

std::filesystem::path CalibrationFileOf(const std::filesystem::path& model) {
  return std::filesystem::path(model).replace_extension(".calibration.json");
}

Calibration ReadCalibration(const std::filesystem::path& model, const std::string& model_digest) {
  const std::filesystem::path file = CalibrationFileOf(model);
  const auto refusal = [&](std::string_view problem) {
    return Error(Code::kFailedPrecondition, "{} {}. Run `boxserve calibrate {} PHOTOS`.",
                 Quoted(file.filename().native()), problem, Quoted(model.filename().native()));
  };
  std::error_code ignored;
  if (!std::filesystem::exists(file, ignored)) throw refusal("is missing");
  const std::string text = ReadTextFile(file);
  Calibration calibration;
  try {
    const nlohmann::json json = nlohmann::json::parse(text);
    if (json.at("format") != kCalibrationFormat) throw refusal("is from a later release");
    if (json.at("model_digest") != model_digest) throw refusal("was made for other weights");
    std::ranges::transform(json.at("layers"), std::back_inserter(calibration), LayerFrom);
  } catch (const Error&) {
    throw;
  } catch (const std::exception& error) {
    throw refusal(fmt::format("is damaged ({})", Printable(error.what()).substr(0, 200)));
  }
  return calibration;
}

void WriteCalibration(const std::filesystem::path& model, const std::string& model_digest,
                      const Calibration& calibration) {
  std::vector<std::string> lines;
  std::ranges::transform(calibration, std::back_inserter(lines), LineOf);
  const std::filesystem::path file = CalibrationFileOf(model);
  const std::filesystem::path hidden = file.parent_path() / ("." + file.filename().native());
  std::ofstream stream(hidden);
  stream << fmt::format("{{\"format\":{},\"model_digest\":\"{}\",\"layers\":[\n{}\n]}}\n",
                        kCalibrationFormat, model_digest, fmt::join(lines, ",\n"));
  stream.close();
  if (!stream || std::rename(hidden.c_str(), file.c_str()) != 0) {
    throw Error(Code::kFailedPrecondition,
                "Cannot write {}: {}. Calibrate a copy of the model in a folder of your own.",
                Quoted(file.native()), std::strerror(errno));
  }
}

}  // namespace boxserve
