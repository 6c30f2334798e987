#include "server/inference/descriptions.h"

#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

#include "core/api/params.h"
#include "core/base/text.h"
#include "server/inference/outputs.h"

namespace boxserve::inference {
namespace {

constexpr std::string_view kPlatform = "boxserve";

bool TakesOneSize(const ModelSpec& spec) {
  return spec.input_size.pixels() > 0 && spec.input_size_step == 0;
}

std::string_view UltralyticsTask(const ModelSpec& spec) {
  if (spec.has_oriented_boxes) return "obb";
  if (spec.mask_prototype_count > 0) return "segment";
  return spec.keypoint_count > 0 ? "pose" : "detect";
}

// A Python literal. A JSON string is one too, as long as it has no \u escapes of surrogates.
std::string UltralyticsMetadata(const ModelSpec& spec) {
  std::vector<std::string> names;
  for (int id = 0; id < spec.class_count || std::cmp_less(id, spec.labels.size()); ++id) {
    names.push_back(fmt::format("{}: {}", id, nlohmann::json(ValidUtf8(LabelOf(id, spec))).dump()));
  }
  const Size size =
      spec.input_size.pixels() > 0 ? spec.input_size : Size{spec.native_side, spec.native_side};
  const std::string keypoints =
      spec.keypoint_count > 0 ? fmt::format(", 'kpt_shape': [{}, 3]", spec.keypoint_count) : "";
  // With `nms`, the client cuts a list of images into calls of `batch`, so none is too large.
  return fmt::format(
      "{{'task': '{}', 'names': {{{}}}, 'stride': {}, 'imgsz': [{}, {}], 'channels': 3, 'batch': "
      "1, "
      "'end2end': True, 'args': {{'dynamic': {}, 'nms': True}}{}}}",
      UltralyticsTask(spec), fmt::join(names, ", "), std::max(spec.input_size_step, 32),
      size.height, size.width, TakesOneSize(spec) ? "False" : "True", keypoints);
}

template <typename Tensor>
void AddToConfig(const pb::ModelMetadataResponse::TensorMetadata& described, Tensor& tensor) {
  tensor.set_name(described.name());
  tensor.set_data_type(pb::TYPE_FP32);
  *tensor.mutable_dims() = described.shape();
}

}  // namespace

pb::ServerMetadataResponse DescribeServer() {
  pb::ServerMetadataResponse message;
  message.set_name(kPlatform);
  message.set_version(BOXSERVE_VERSION);
  for (const char* name : {"binary_tensor_data", "model_configuration", "parameters"})
    message.add_extensions(name);
  return message;
}

bool IsModelReady(const Engine& engine, std::string_view name, std::string_view version) {
  return engine.GetModel(ServedName(engine, name, version)).state == ModelState::kReady;
}

pb::ModelMetadataResponse MetadataOf(const ModelInfo& model) {
  pb::ModelMetadataResponse message;
  message.set_name(ValidUtf8(model.name));
  message.add_versions(kOnlyVersion);
  message.set_platform(kPlatform);
  const auto add_input = [&](std::string_view name, const char* datatype,
                             std::initializer_list<int64_t> shape) {
    auto& input = *message.add_inputs();
    input.set_name(name);
    input.set_datatype(datatype);
    input.mutable_shape()->Assign(shape.begin(), shape.end());
  };
  const Size size = TakesOneSize(model.spec) ? model.spec.input_size : Size{-1, -1};
  add_input(kFileInput, "BYTES", {-1});
  add_input(kTensorInput, "FP32", {-1, 3, size.height, size.width});
  DescribeOutputs(model.spec, message);
  return message;
}

pb::ModelConfigResponse ConfigOf(const ModelInfo& model) {
  const pb::ModelMetadataResponse metadata = MetadataOf(model);
  pb::ModelConfigResponse message;
  pb::ModelConfig& config = *message.mutable_config();
  config.set_name(metadata.name());
  config.set_platform(kPlatform);
  for (const auto& input : metadata.inputs()) {
    if (input.name() == kTensorInput) AddToConfig(input, *config.add_input());
  }
  for (const auto& output : metadata.outputs()) {
    if (output.name().starts_with("output")) AddToConfig(output, *config.add_output());
  }
  auto& parameters = *config.mutable_parameters();
  parameters["metadata"].set_string_value(UltralyticsMetadata(model.spec));
  parameters["model_digest"].set_string_value(model.digest);
  return message;
}

}  // namespace boxserve::inference
