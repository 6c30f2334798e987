#include "server/http/detect_body.h"

#include <algorithm>
#include <optional>

#include "core/base/strings.h"
#include "core/base/text.h"
#include "server/http/form.h"
#include "server/http/json_body.h"
#include "server/request_limits.h"

namespace boxserve::http {
namespace {

// Every image format has a zero byte in its header.
bool IsText(std::string_view bytes) {
  return !bytes.empty() && bytes.find('\0') == std::string_view::npos;
}

void SetOnlyImage(std::optional<std::string>& image, std::string bytes) {
  if (image)
    throw Error(Code::kInvalidArgument, "The request has several images. Send one in each.");
  image = std::move(bytes);
}

std::string ImageOfForm(std::string_view content_type, std::string_view body,
                        Parameters& parameters) {
  std::optional<std::string> image;
  int64_t other_bytes = 0;
  for (const FormPart& part : SplitForm(content_type, body)) {
    if (part.is_file || part.name == "image") {
      if (!part.is_file && IsText(part.content)) {
        throw Error(Code::kInvalidArgument,
                    "The form's image is the text {}, not a file. With curl, use -F image=@FILE.",
                    Quoted(part.content));
      }
      SetOnlyImage(image, std::string(part.content));
      continue;
    }
    other_bytes += std::ssize(part.name) + std::ssize(part.content);
    CheckBytesBesidesImage(other_bytes);
    // A browser sends the fields that were left blank too.
    if (!part.content.empty()) parameters.emplace(part.name, part.content);
  }
  if (image) return std::move(*image);
  throw Error(Code::kInvalidArgument,
              "The form has no image. Send it as the file `image`, as `curl -F image=@FILE` does.");
}

// Protobuf's JSON mapping takes both minScore and min_score.
std::string FieldName(std::string_view key) {
  CheckBytesBesidesImage(std::ssize(key));
  std::string name;
  for (const char c : key) {
    if (c >= 'A' && c <= 'Z') name += '_';
    name += c;
  }
  return Lowercase(name);
}

// Reads a DetectRequest in protobuf's JSON mapping, where null stands for an unset field.
class JsonRequest {
 public:
  explicit JsonRequest(Parameters& parameters) : parameters_(parameters) {}

  std::string ImageOf(const nlohmann::json& request) {
    ForEachField(request, "the request", &JsonRequest::ReadField);
    if (image_) return std::move(*image_);
    throw Error(
        Code::kInvalidArgument,
        "The JSON has no image. Set `image` to a file's bytes in base64, or to a data URL.");
  }

 private:
  using Value = const nlohmann::json&;

  void ForEachField(Value object, std::string_view name,
                    void (JsonRequest::*read)(const std::string&, Value)) {
    if (!object.is_object()) throw WrongJsonType(object, name, "an object");
    for (const auto& [key, value] : object.items()) {
      if (!value.is_null()) (this->*read)(FieldName(key), value);
    }
  }

  void ReadField(const std::string& name, Value value) {
    if (name == "image" || name == "encoded_image") {
      SetOnlyImage(image_, DecodeBase64(value, name));
    } else if (name == "raw_image") {
      ForEachField(value, name, &JsonRequest::ReadRawImageField);
    } else if (name == "tiling" && value.is_object()) {
      Add(name, "true");
      ForEachField(value, name, &JsonRequest::ReadTilingField);
    } else if (name == "label_min_scores" && value.is_object()) {
      for (const auto& [label, score] : value.items())
        Add(name, label + ':' + ScalarText(score, label));
    } else if (value.is_array() && (name == "labels" || name == "class_ids")) {
      for (Value item : value) Add(name, ScalarText(item, name));
    } else {
      Add(name, ScalarText(value, name));
    }
  }

  void ReadTilingField(const std::string& name, Value value) {
    if (name != "tile_size" && name != "overlap")
      throw NoSuchField("tiling", name, "tileSize and overlap");
    Add(name == "overlap" ? "tile_overlap" : name, ScalarText(value, name));
  }

  void ReadRawImageField(const std::string& name, Value value) {
    constexpr std::string_view kEnumPrefix = "PIXEL_FORMAT_";
    if (name == "pixels") {
      SetOnlyImage(image_, DecodeBase64(value, name));
    } else if (name == "width" || name == "height" || name == "format") {
      const std::string text = ScalarText(value, name);
      Add(name, text.starts_with(kEnumPrefix) ? text.substr(kEnumPrefix.size()) : text);
    } else {
      throw NoSuchField("rawImage", name, "pixels, width, height and format");
    }
  }

  static Error NoSuchField(std::string_view object, std::string_view name, std::string_view known) {
    return Error(Code::kInvalidArgument, "{} has no field {}. It has {}.", object, Quoted(name),
                 known);
  }

  void Add(std::string name, std::string text) {
    other_bytes_ += std::ssize(name) + std::ssize(text);
    CheckBytesBesidesImage(other_bytes_);
    parameters_.emplace(std::move(name), std::move(text));
  }

  Parameters& parameters_;
  std::optional<std::string> image_;
  int64_t other_bytes_ = 0;
};

std::string ImageOfBody(std::string_view content_type, std::string body, Parameters& parameters) {
  const std::string type = Lowercase(content_type);
  if (type.starts_with("multipart/")) return ImageOfForm(content_type, body, parameters);
  // Clients label a body carelessly, so the bytes decide. Raw pixels may be any bytes at all.
  if (parameters.contains("width")) return body;
  if (LooksLikeJson(body)) return JsonRequest(parameters).ImageOf(ParseJsonObject(body));
  // curl's -d drops a file's line ends and zero bytes.
  if (type.starts_with("application/x-www-form-urlencoded") && IsText(body)) {
    throw Error(Code::kInvalidArgument,
                "The body is text, or an image that was sent as text and so lost some of its "
                "bytes. With curl, use --data-binary @FILE in place of -d.");
  }
  return body;
}

}  // namespace

OwnedRequest ReadDetection(std::string_view content_type, std::string body,
                           Parameters& parameters) {
  std::string image = ImageOfBody(content_type, std::move(body), parameters);
  return {ParseQuery(parameters), std::move(image)};
}

}  // namespace boxserve::http
