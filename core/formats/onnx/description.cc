#include "core/formats/onnx/description.h"

#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

#include "core/base/strings.h"
#include "core/base/text.h"
#include "core/formats/onnx/python_literal.h"
#include "core/image/side_limits.h"

namespace boxserve::onnx {
namespace {

// 1 for grey, and 3 for colour. A free number is taken to be 3.
bool IsChannelCount(int64_t size) { return size == 1 || size == 3 || size == Port::kFree; }

// Bytes, or channels last, would be fed wrongly by every family.
bool TakesImages(const Port& input) {
  const bool fits = !input.sizes || (input.sizes->size() == 4 &&
                                     IsChannelCount(input.sizes->at(1)) && input.sizes->at(3) != 3);
  return at::isFloatingType(input.type) && fits;
}

std::string DescribePort(const Port& port) {
  std::vector<std::string> sizes;
  for (const int64_t size : port.sizes.value_or(Ints())) {
    sizes.push_back(size == Port::kFree ? "?" : std::to_string(size));
  }
  return fmt::format("{} {}[{}]", Quoted(port.name), Lowercase(c10::toString(port.type)),
                     fmt::join(sizes, ", "));
}

// Ultralytics and YOLOv5 write the keys of their config.txt, each as Python prints it.
std::string YoloConfigOf(const std::map<std::string, std::string>& properties) {
  nlohmann::json config = nlohmann::json::object();
  for (const char* key : {"task", "head"}) {
    if (properties.contains(key)) config[key] = ValidUtf8(properties.at(key));
  }
  for (const char* key : {"names", "stride", "imgsz", "channels", "kpt_shape"}) {
    if (!properties.contains("names") || !properties.contains(key)) continue;
    config[key] = nlohmann::json::parse(PythonLiteralToJson(ValidUtf8(properties.at(key))), nullptr,
                                        /*allow_exceptions=*/false);
    if (config[key].is_discarded()) throw BadGraph("the {} in its metadata cannot be read", key);
  }
  return config.dump();
}

// The declared sizes overrule the metadata, which tools that resize a model leave as it was.
void ReadInputSizes(const Port& input, Metadata& metadata) {
  constexpr double kMostInputValues = 1 << 27;
  const Ints& sizes = *input.sizes;
  double values = 1;
  for (const int64_t size : sizes) values *= static_cast<double>(std::abs(size));
  if (values > kMostInputValues || std::max(sizes[2], sizes[3]) > kLongestInputSide) {
    throw BadGraph("its input {} is larger than any that is served", DescribePort(input));
  }
  if (sizes[0] != Port::kFree) metadata.batch = static_cast<int>(sizes[0]);
  if (sizes[1] != Port::kFree) metadata.channels = static_cast<int>(sizes[1]);
  metadata.dynamic = sizes[2] == Port::kFree || sizes[3] == Port::kFree;
  if (*metadata.dynamic) return;
  metadata.input_size = {.width = static_cast<int>(sizes[3]), .height = static_cast<int>(sizes[2])};
}

}  // namespace

Signature SignatureOf(const Graph& graph) {
  Signature signature = {.output_names = graph.outputs};
  std::vector<std::string> inputs;
  for (const Port& input : graph.inputs) {
    signature.input_names.push_back(input.name);
    if (inputs.size() < 4) inputs.push_back(DescribePort(input));
  }
  if (!graph.inputs.empty() && graph.inputs.size() <= 2 && TakesImages(graph.inputs[0])) {
    signature.takes =
        graph.inputs.size() == 1 ? Signature::Takes::kTensor : Signature::Takes::kTwoTensors;
  }
  if (graph.outputs.size() == 1) signature.gives = Signature::Gives::kTensor;
  signature.text = fmt::format("graph({}) -> {}", fmt::join(inputs, ", "), ListSome(graph.outputs));
  return signature;
}

Metadata MetadataOf(const Model& model) {
  Metadata metadata = ParseMetadata(YoloConfigOf(model.properties), "");
  const std::vector<Port>& inputs = model.graph.inputs;
  if (!inputs.empty() && inputs[0].sizes && TakesImages(inputs[0])) {
    ReadInputSizes(inputs[0], metadata);
  }
  return metadata;
}

}  // namespace boxserve::onnx
