#include "core/formats/metadata.h"

#include <nlohmann/json.hpp>

#include "core/base/error.h"
#include "core/base/text.h"
#include "core/image/side_limits.h"

namespace boxserve {
namespace {

using Json = nlohmann::json;

// Releases differ in which keys they write, and write null for an option that was not given.
template <typename T>
std::optional<T> Field(const Json& object, const char* key) {
  const auto found = object.find(key);
  if (found == object.end() || found->is_null()) return std::nullopt;
  return found->get<T>();
}

int InRange(int value, int highest) {
  if (value < 1 || value > highest) throw std::out_of_range(fmt::format("{} is no size", value));
  return value;
}

Size SizeOf(const Json& height, const Json& width) {
  return {.width = InRange(width, kLongestInputSide), .height = InRange(height, kLongestInputSide)};
}

std::vector<std::string> Labels(const Json& names) {
  std::vector<std::string> labels;
  for (size_t id = 0; id < names.size(); ++id) {
    const Json& name = names.is_array() ? names.at(id) : names.at(std::to_string(id));
    labels.push_back(name.is_string() ? name.get<std::string>() : name.dump());
  }
  return labels;
}

void ReadYoloConfig(const Json& config, Metadata& metadata) {
  if (!config.contains("names")) return;  // Some other tool's config.txt.
  metadata.family = "yolo";
  metadata.labels = Labels(config["names"]);
  metadata.task = Field<std::string>(config, "task").value_or("");
  metadata.head = Field<std::string>(config, "head").value_or("");
  metadata.stride = InRange(Field<int>(config, "stride").value_or(32), 1024);
  metadata.batch = InRange(Field<int>(config, "batch").value_or(1), 1024);
  metadata.channels = Field<int>(config, "channels").value_or(3);
  metadata.dynamic = Field<bool>(Field<Json>(config, "args").value_or(Json()), "dynamic");
  if (const auto size = Field<Json>(config, "imgsz")) {
    metadata.input_size =
        size->is_array() ? SizeOf(size->at(0), size->back()) : SizeOf(*size, *size);
  }
  if (const auto shape = Field<Json>(config, "shape")) {
    metadata.batch = InRange(shape->at(0), 1024);
    metadata.input_size = SizeOf(shape->at(2), shape->at(3));
  }
  if (const auto shape = Field<Json>(config, "kpt_shape")) {
    metadata.keypoint_count = InRange(shape->at(0), 4096);
    metadata.keypoint_values = shape->at(1) == 2 ? 2 : 3;
  }
}

void ReadOwnConfig(const Json& config, Metadata& metadata) {
  metadata.family = Field<std::string>(config, "family").value_or(metadata.family);
  if (const auto labels = Field<Json>(config, "labels")) metadata.labels = Labels(*labels);
  metadata.min_size = Field<int>(config, "min_size");
  metadata.max_size = Field<int>(config, "max_size");
  metadata.mean = Field<std::array<float, 3>>(config, "mean");
  metadata.deviation = Field<std::array<float, 3>>(config, "std");
  metadata.scale = Field<double>(config, "scale");
  if (const auto scoring = Field<std::string>(config, "scoring")) {
    metadata.scoring = scoring == "sigmoid" ? Scoring::kSigmoid : Scoring::kSoftmax;
  }
  if (const auto resize = Field<std::string>(config, "resize")) {
    metadata.resize = resize == "stretch" ? Resize::kStretch : Resize::kShortestEdge;
  }
  if (const auto size = Field<Json>(config, "input_size")) {
    metadata.input_size = SizeOf(size->at(0), size->at(1));
  }
}

}  // namespace

Metadata ParseMetadata(const std::string& config_txt, const std::string& boxserve_json) {
  Metadata metadata;
  try {
    ReadYoloConfig(Json::parse(config_txt, nullptr, /*allow_exceptions=*/false), metadata);
    if (!boxserve_json.empty()) ReadOwnConfig(Json::parse(boxserve_json), metadata);
  } catch (const std::exception& error) {
    throw Error(Code::kFailedPrecondition,
                "The metadata inside the file is malformed ({}). Export the model again.",
                Printable(error.what()));
  }
  return metadata;
}

}  // namespace boxserve
