#include "server/http/json_body.h"

#include <absl/strings/escaping.h>

#include <algorithm>
#include <cfloat>

#include "core/base/strings.h"
#include "core/base/text.h"
#include "server/request_limits.h"

namespace boxserve::http {
namespace {

using JsonEvent = nlohmann::json::parse_event_t;

constexpr int kDeepestJson = 16;
constexpr int kTensorDataDepth = 3;        // {"inputs": [{"data": ...}]}
constexpr size_t kLongestJsonError = 200;  // The parser quotes its token, which may be an image.

// Sees each value as it is parsed, and says whether to keep it.
class JsonLimits {
 public:
  explicit JsonLimits(std::vector<float>* tensor_values) : tensor_values_(tensor_values) {}

  bool operator()(int depth, JsonEvent event, const nlohmann::json& value) {
    if (depth > kDeepestJson) {
      throw Error(Code::kInvalidArgument, "The JSON is nested over {} deep.", kDeepestJson);
    }
    if (event == JsonEvent::key && depth <= kTensorDataDepth) {
      within_data_ = tensor_values_ != nullptr && depth == kTensorDataDepth && value == "data";
    }
    if (within_data_ && depth > kTensorDataDepth) {
      if (event == JsonEvent::array_start) return true;
      if (event == JsonEvent::array_end && value.empty()) return false;
      if (event == JsonEvent::value && value.is_number()) {
        tensor_values_->push_back(
            static_cast<float>(std::clamp<double>(value.get<double>(), -FLT_MAX, FLT_MAX)));
        return false;
      }
    }
    if (event == JsonEvent::key) return true;
    ++values_;
    if (values_ > kMostFields) throw TooManyFields();
    return true;
  }

 private:
  std::vector<float>* tensor_values_;
  bool within_data_ = false;
  int values_ = 0;
};

}  // namespace

bool LooksLikeJson(std::string_view body) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (body.starts_with(kByteOrderMark)) body.remove_prefix(kByteOrderMark.size());
  return Trim(body).starts_with('{');
}

nlohmann::json ParseJsonObject(std::string_view body, std::vector<float>* tensor_values) {
  if (!LooksLikeJson(body)) throw Error(Code::kInvalidArgument, "The body must be a JSON object.");
  try {
    return nlohmann::json::parse(body, JsonLimits(tensor_values));
  } catch (const nlohmann::json::exception& error) {
    std::string_view reason = error.what();
    reason.remove_prefix(reason.find(' ') + 1);  // The library's own number for it.
    throw Error(Code::kInvalidArgument, "The body is not valid JSON: {}",
                Printable(reason.substr(0, kLongestJsonError)));
  }
}

std::string DecodeBase64(const nlohmann::json& value, std::string_view name) {
  if (!value.is_string()) throw WrongJsonType(value, name, "a string in base64");
  std::string_view text = value.get_ref<const std::string&>();
  constexpr std::string_view kMarker = ";base64,";
  if (const size_t marker = text.starts_with("data:") ? text.find(kMarker) : std::string_view::npos;
      marker != std::string_view::npos) {
    text.remove_prefix(marker + kMarker.size());
  }
  std::string bytes;
  const bool decoded =
      absl::Base64Unescape(text, &bytes) || absl::WebSafeBase64Unescape(text, &bytes);
  if (decoded) return bytes;
  throw Error(Code::kInvalidArgument,
              "{} is {}, which is neither base64 nor a data URL in base64. Send the file's bytes: "
              "the server opens no path and no address.",
              name, Quoted(text));
}

std::string ScalarText(const nlohmann::json& value, std::string_view name) {
  if (value.is_string()) return value.get<std::string>();
  if (value.is_number_float()) return fmt::format("{}", value.get<double>());  // 640.0 is 640.
  if (value.is_number() || value.is_boolean()) return value.dump();
  throw WrongJsonType(value, name, "a string, a number or a boolean");
}

Error WrongJsonType(const nlohmann::json& value, std::string_view name, std::string_view expected) {
  return Error(Code::kInvalidArgument, "{} must be {}, but it is of type {}.", Quoted(name),
               expected, value.type_name());
}

}  // namespace boxserve::http
