#include "server/inference/inputs.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "core/base/text.h"
#include "core/image/side_limits.h"
#include "server/http/query.h"

namespace boxserve::inference {
namespace {

static_assert(std::endian::native == std::endian::little, "as the protocol's tensors are");

using InputTensor = pb::ModelInferRequest::InferInputTensor;

// Clients send these of their own accord, and they change no result.
constexpr std::string_view kIgnoredParameters[] = {"binary_data_output", "content_type", "priority",
                                                   "timeout"};
// The message has fields of its own for these.
constexpr std::string_view kReservedParameters[] = {"model", "request_id", "width", "height",
                                                    "format"};

std::string ParameterText(const pb::InferParameter& value) {
  switch (value.parameter_choice_case()) {
    case pb::InferParameter::kBoolParam: return value.bool_param() ? "true" : "false";
    case pb::InferParameter::kInt64Param: return std::to_string(value.int64_param());
    case pb::InferParameter::kUint64Param: return std::to_string(value.uint64_param());
    case pb::InferParameter::kDoubleParam: return fmt::format("{}", value.double_param());
    default: return value.string_param();
  }
}

Request OptionsOf(const pb::ModelInferRequest& message) {
  http::Parameters parameters;
  for (const auto& [name, value] : message.parameters()) {
    if (std::ranges::count(kReservedParameters, name) > 0) {
      throw Error(Code::kInvalidArgument,
                  "{} is not a parameter in this protocol, whose request says that by itself. "
                  "Leave it out.",
                  name);
    }
    if (std::ranges::count(kIgnoredParameters, name) == 0)
      parameters.emplace(name, ParameterText(value));
  }
  return http::ParseQuery(parameters);
}

template <typename Tensor>
void RefuseExtensions(const Tensor& tensor) {
  for (const auto& [name, value] : tensor.parameters()) {
    if (name == "binary_data" || name == "binary_data_size" || name == "content_type") continue;
    throw Error(Code::kInvalidArgument,
                "The tensor {} has the parameter {}. Leave it out: shared memory and "
                "classification are not served, and options go in the request's parameters.",
                Quoted(tensor.name()), Quoted(name));
  }
}

std::string ShapeText(const InputTensor& input) {
  constexpr int kShown = 8;
  const auto first = input.shape().begin();
  return fmt::format("[{}{}]", fmt::join(first, first + std::min(input.shape_size(), kShown), ", "),
                     input.shape_size() > kShown ? ", ..." : "");
}

InputTensor& OnlyInput(pb::ModelInferRequest& message) {
  constexpr std::string_view kWayOut =
      "Send either 'image', with files as BYTES, or 'images', with pixels as FP32.";
  if (message.inputs_size() != 1 || message.raw_input_contents_size() > 1) {
    throw Error(Code::kInvalidArgument, "The request has {} inputs. {}",
                std::max(message.inputs_size(), message.raw_input_contents_size()), kWayOut);
  }
  InputTensor& input = *message.mutable_inputs(0);
  if (input.name() != kTensorInput && input.name() != kFileInput) {
    throw Error(Code::kInvalidArgument, "There is no input {}. {}", Quoted(input.name()), kWayOut);
  }
  if (input.datatype() != (input.name() == kFileInput ? "BYTES" : "FP32")) {
    throw Error(Code::kInvalidArgument, "The input '{}' has the datatype {}. {}", input.name(),
                Quoted(input.datatype()), kWayOut);
  }
  const bool has_contents =
      input.contents().fp32_contents_size() + input.contents().bytes_contents_size() > 0;
  if (has_contents && message.raw_input_contents_size() > 0) {
    throw Error(Code::kInvalidArgument,
                "The input's values are given twice, once as raw bytes. Send one.");
  }
  RefuseExtensions(input);
  return input;
}

void CheckBatchSize(int64_t images, int most) {
  if (images <= most) return;
  throw Error(Code::kResourceExhausted,
              "The batch has {} images, over the limit of {}, which is half of --max-queue or of "
              "--max-requests-in-flight. Send fewer in each request.",
              images, most);
}

std::vector<OwnedRequest> TakeFiles(pb::ModelInferRequest& message, const Request& options,
                                    int most) {
  InputTensor& input = *message.mutable_inputs(0);
  const bool is_list = input.shape_size() == 1 || (input.shape_size() == 2 && input.shape(1) == 1);
  if (!is_list || input.shape(0) < 1) {
    throw Error(
        Code::kInvalidArgument,
        "The input 'image' has the shape {}, but must be [batch], with a whole file in each "
        "element.",
        ShapeText(input));
  }
  const int64_t count = input.shape(0);
  CheckBatchSize(count, most);

  std::vector<OwnedRequest> requests;
  if (message.raw_input_contents_size() > 0) {
    const auto bytes =
        std::make_shared<const std::string>(std::move(*message.mutable_raw_input_contents(0)));
    for (const std::string_view file : SplitBytes(*bytes, count))
      requests.emplace_back(options, bytes, file);
    return requests;
  }
  auto& files = *input.mutable_contents()->mutable_bytes_contents();
  if (files.size() != count) {
    throw Error(Code::kInvalidArgument, "The input 'image' has the shape {}, but holds {} files.",
                ShapeText(input), files.size());
  }
  for (std::string& file : files) requests.emplace_back(options, std::move(file));
  return requests;
}

std::vector<OwnedRequest> TakePixels(pb::ModelInferRequest& message, Request options, int most) {
  const InputTensor& input = message.inputs(0);
  const auto is_side = [](int64_t side) { return side >= 1 && side <= kLongestInputSide; };
  if (input.shape_size() != 4 || input.shape(0) < 1 || input.shape(1) != 3 ||
      !is_side(input.shape(2)) || !is_side(input.shape(3))) {
    throw Error(Code::kInvalidArgument,
                "The input 'images' has the shape {}, but must be [batch, 3, height, width], with "
                "sides from 1 to {}.",
                ShapeText(input), kLongestInputSide);
  }
  const int64_t count = input.shape(0);
  CheckBatchSize(count, most);
  const Size size = {static_cast<int>(input.shape(3)), static_cast<int>(input.shape(2))};
  const size_t image_bytes = size.pixels() * 3 * sizeof(float);

  const bool is_raw = message.raw_input_contents_size() > 0;
  const auto& values = input.contents().fp32_contents();
  const size_t given =
      is_raw ? message.raw_input_contents(0).size() : values.size() * sizeof(float);
  if (given != count * image_bytes) {
    const size_t unit = is_raw ? 1 : sizeof(float);
    throw Error(Code::kInvalidArgument,
                "The input 'images' has {} {}, but FP32 of the shape {} takes {}.", given / unit,
                is_raw ? "bytes" : "values", ShapeText(input), count * image_bytes / unit);
  }
  const auto bytes = std::make_shared<const std::string>(
      is_raw ? std::move(*message.mutable_raw_input_contents(0))
             : std::string(reinterpret_cast<const char*>(values.data()), given));

  options.image = RawImage{{}, size, PixelFormat::kFloatPlanes};
  options.letterboxed = true;
  std::vector<OwnedRequest> requests;
  requests.reserve(count);
  for (int64_t i = 0; i < count; ++i) {
    requests.emplace_back(options, bytes,
                          std::string_view(*bytes).substr(i * image_bytes, image_bytes));
  }
  return requests;
}

}  // namespace

std::vector<OwnedRequest> TakeRequests(pb::ModelInferRequest& message, const std::string& model,
                                       int most_images) {
  const bool has_files = OnlyInput(message).name() == kFileInput;
  for (const auto& output : message.outputs()) RefuseExtensions(output);
  Request options = OptionsOf(message);
  options.model = model;
  options.id = message.id();
  return has_files ? TakeFiles(message, options, most_images)
                   : TakePixels(message, std::move(options), most_images);
}

std::vector<std::string_view> SplitBytes(std::string_view tensor, int64_t count) {
  std::vector<std::string_view> elements;
  uint32_t length = 0;
  while (std::ssize(elements) < count && tensor.size() >= sizeof length) {
    std::memcpy(&length, tensor.data(), sizeof length);
    tensor.remove_prefix(sizeof length);
    if (length > tensor.size()) break;
    elements.push_back(tensor.substr(0, length));
    tensor.remove_prefix(length);
  }
  if (std::ssize(elements) == count && tensor.empty()) return elements;
  throw Error(Code::kInvalidArgument,
              "The input's bytes do not make the {} elements of its shape. Each file must follow "
              "its length, as four bytes, little-endian.",
              count);
}

}  // namespace boxserve::inference
