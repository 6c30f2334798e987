#include "server/inference/json_messages.h"

#include <cstring>

#include "core/base/strings.h"
#include "core/base/text.h"
#include "server/http/json_body.h"
#include "server/inference/inputs.h"
#include "server/request_limits.h"

namespace boxserve::inference {
namespace {

using nlohmann::json;
using JsonType = json::value_t;
using ParameterMap = google::protobuf::Map<std::string, pb::InferParameter>;

// The member if it is there, and else an empty value of its type.
const json& MemberOf(const json& object, const char* key, JsonType type) {
  static const std::map<JsonType, json> empty = {
      {JsonType::string, ""}, {JsonType::array, json::array()}, {JsonType::object, json::object()}};
  if (!object.is_object()) throw http::WrongJsonType(object, "a tensor", "an object");
  const auto found = object.find(key);
  if (found == object.end() || found->is_null()) return empty.at(type);
  if (found->type() == type) return *found;
  throw http::WrongJsonType(*found, key, fmt::format("of type {}", empty.at(type).type_name()));
}

std::string TextMember(const json& object, const char* key) {
  return MemberOf(object, key, JsonType::string).get<std::string>();
}

void ReadParameters(const json& object, ParameterMap& parameters) {
  for (const auto& [name, value] : MemberOf(object, "parameters", JsonType::object).items()) {
    parameters[name].set_string_param(http::ScalarText(value, name));
  }
}

std::string ParameterOr(const ParameterMap& parameters, const char* name,
                        const std::string& otherwise) {
  const auto found = parameters.find(name);
  return found == parameters.end() ? otherwise : found->second.string_param();
}

// JSON cannot carry bytes, so files come in base64. Its numbers were taken out while it was parsed.
void ReadFiles(const json& data, pb::InferTensorContents& contents) {
  for (const json& item : data) {
    if (item.is_array()) {
      ReadFiles(item, contents);
    } else {
      contents.add_bytes_contents(http::DecodeBase64(item, "An element of data"));
    }
  }
}

// Returns how many bytes of files it has.
int64_t ReadInput(const json& input, pb::ModelInferRequest::InferInputTensor& tensor) {
  tensor.set_name(TextMember(input, "name"));
  tensor.set_datatype(TextMember(input, "datatype"));
  for (const json& size : MemberOf(input, "shape", JsonType::array)) {
    if (!size.is_number_integer())
      throw http::WrongJsonType(size, "shape", "a list of whole numbers");
    tensor.add_shape(size.get<int64_t>());
  }
  ReadParameters(input, *tensor.mutable_parameters());
  const json& data = MemberOf(input, "data", JsonType::array);
  if (tensor.datatype() == "BYTES") {
    ReadFiles(data, *tensor.mutable_contents());
  } else if (!data.empty()) {
    throw Error(Code::kInvalidArgument, "The data of {} must hold only numbers.",
                Quoted(tensor.name()));
  }
  return static_cast<int64_t>(tensor.contents().ByteSizeLong());
}

size_t JsonLength(std::string_view header, size_t body_size) {
  if (header.empty()) return body_size;
  const std::optional length = ParseNumber<size_t>(header);
  if (length && *length <= body_size) return *length;
  throw Error(Code::kInvalidArgument,
              "{} is {}, but must be the length of the JSON, in a body of {} bytes.",
              kJsonLengthHeader, Quoted(header), body_size);
}

void TakeBinaryInput(std::string body, size_t json_length, pb::ModelInferRequest& message) {
  const size_t following = body.size() - json_length;
  const std::string claimed = ParameterOr(message.inputs(0).parameters(), "binary_data_size", "0");
  if (ParseNumber<size_t>(claimed) != following) {
    throw Error(
        Code::kInvalidArgument,
        "binary_data_size is {}, but {} bytes follow the JSON. Check that and the header {}.",
        Quoted(claimed), following, kJsonLengthHeader);
  }
  if (following == 0) return;
  body.erase(0, json_length);
  message.add_raw_input_contents(std::move(body));
}

template <typename T>
json NumbersIn(std::string_view bytes) {
  std::vector<T> numbers(bytes.size() / sizeof(T));
  if (!bytes.empty()) std::memcpy(numbers.data(), bytes.data(), bytes.size());
  return numbers;
}

json DataOf(const pb::ModelInferResponse::InferOutputTensor& tensor, std::string_view bytes) {
  if (tensor.datatype() == "FP32") return NumbersIn<float>(bytes);
  if (tensor.datatype() == "INT32") return NumbersIn<int32_t>(bytes);
  int64_t count = 1;
  for (const int64_t size : tensor.shape()) count *= size;
  return SplitBytes(bytes, count);
}

template <typename Tensor>
json TensorJson(const Tensor& tensor) {
  return {{"name", tensor.name()}, {"datatype", tensor.datatype()}, {"shape", tensor.shape()}};
}

template <typename Tensor>
json ConfigTensorJson(const Tensor& tensor) {
  return {{"name", tensor.name()},
          {"data_type", pb::DataType_Name(tensor.data_type())},
          {"dims", tensor.dims()}};
}

}  // namespace

BinaryOutputs ReadInferRequest(std::string body, std::string_view json_length,
                               pb::ModelInferRequest& message) {
  const size_t length = JsonLength(json_length, body.size());
  std::vector<float> values;
  const json request = http::ParseJsonObject(std::string_view(body).substr(0, length), &values);
  message.set_id(TextMember(request, "id"));
  ReadParameters(request, *message.mutable_parameters());
  int64_t file_bytes = 0;
  for (const json& input : MemberOf(request, "inputs", JsonType::array)) {
    file_bytes += ReadInput(input, *message.add_inputs());
  }

  const std::string by_default = ParameterOr(message.parameters(), "binary_data_output", "false");
  BinaryOutputs binary;
  for (const json& output : MemberOf(request, "outputs", JsonType::array)) {
    auto& tensor = *message.add_outputs();
    tensor.set_name(TextMember(output, "name"));
    ReadParameters(output, *tensor.mutable_parameters());
    if (ParameterOr(tensor.parameters(), "binary_data", by_default) == "true")
      binary.named.insert(tensor.name());
  }
  binary.all = message.outputs().empty() && by_default == "true";
  CheckBytesBesidesImage(static_cast<int64_t>(message.ByteSizeLong()) - file_bytes);

  // Infer refuses any other number of inputs.
  if (message.inputs_size() == 1) {
    message.mutable_inputs(0)->mutable_contents()->mutable_fp32_contents()->Assign(values.begin(),
                                                                                   values.end());
    TakeBinaryInput(std::move(body), length, message);
  }
  return binary;
}

http::Response InferReply(const pb::ModelInferResponse& message, const BinaryOutputs& binary) {
  json reply = {{"model_name", message.model_name()},
                {"model_version", message.model_version()},
                {"id", message.id()}};
  for (const auto& [name, value] : message.parameters()) {
    reply["parameters"][name] =
        value.has_bool_param() ? json(value.bool_param()) : json(value.string_param());
  }
  std::vector<std::string_view> following;
  for (int i = 0; i < message.outputs_size(); ++i) {
    const auto& tensor = message.outputs(i);
    const std::string& bytes = message.raw_output_contents(i);
    json output = TensorJson(tensor);
    if (binary.all || binary.named.contains(tensor.name())) {
      output["parameters"]["binary_data_size"] = bytes.size();
      following.emplace_back(bytes);
    } else {
      output["data"] = DataOf(tensor, bytes);
    }
    reply["outputs"].push_back(std::move(output));
  }
  http::Response response = JsonReply(reply);
  if (following.empty()) return response;
  response.content_type = "application/octet-stream";
  response.headers[kJsonLengthHeader] = std::to_string(response.body.size());
  for (const std::string_view bytes : following) response.body += bytes;
  return response;
}

json JsonOf(const pb::ServerMetadataResponse& message) {
  return {{"name", message.name()},
          {"version", message.version()},
          {"extensions", message.extensions()}};
}

json JsonOf(const pb::ModelMetadataResponse& message) {
  json model = {
      {"name", message.name()}, {"versions", message.versions()}, {"platform", message.platform()}};
  for (const auto& tensor : message.inputs()) model["inputs"].push_back(TensorJson(tensor));
  for (const auto& tensor : message.outputs()) model["outputs"].push_back(TensorJson(tensor));
  return model;
}

json JsonOf(const pb::ModelConfig& config) {
  json model = {{"name", config.name()}, {"platform", config.platform()}, {"max_batch_size", 0}};
  for (const auto& tensor : config.input()) model["input"].push_back(ConfigTensorJson(tensor));
  for (const auto& tensor : config.output()) model["output"].push_back(ConfigTensorJson(tensor));
  for (const auto& [name, value] : config.parameters())
    model["parameters"][name]["string_value"] = value.string_value();
  return model;
}

http::Response JsonReply(const json& value, int status) {
  return {status, "application/json", value.dump() + '\n'};
}

}  // namespace boxserve::inference
