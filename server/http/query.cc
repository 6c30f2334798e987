#include "server/http/query.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <climits>
#include <vector>

#include "core/base/error.h"
#include "core/base/text.h"
#include "server/units.h"

namespace boxserve::http {
namespace {

using Message = v1::DetectRequest;

v1::PixelFormat ParseFormat(const std::string& text) {
  std::string name = "PIXEL_FORMAT_" + text;
  std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::toupper(c); });
  v1::PixelFormat format{};
  if (v1::PixelFormat_Parse(name, &format)) return format;
  throw Error(Code::kInvalidArgument, "expected rgb, bgr, rgba, bgra or gray, but got {}.",
              Quoted(text));
}

// Ranges are left to the engine, so that both transports refuse in the same words.
int Integer(const std::string& text) { return ParseInteger(text, INT_MIN, INT_MAX); }
float Number(const std::string& text) { return static_cast<float>(ParseNumber(text)); }

void SetTiling(Message& message, const std::string& text) {
  if (ParseSwitch(text)) {
    message.mutable_tiling();
  } else if (message.has_tiling()) {  // Parameters come in order of name, so this one is last.
    throw Error(Code::kInvalidArgument, "it is off, but tile_size or tile_overlap is given.");
  }
}

using Text = const std::string&;
const std::map<std::string, void (*)(Message&, Text)> kParameters = {
    {"model", [](Message& m, Text text) { m.set_model(text); }},
    {"min_score", [](Message& m, Text text) { m.set_min_score(Number(text)); }},
    {"nms_iou", [](Message& m, Text text) { m.set_nms_iou(Number(text)); }},
    {"max_detections", [](Message& m, Text text) { m.set_max_detections(Integer(text)); }},
    {"labels", [](Message& m, Text text) { m.add_labels(text); }},
    {"with_masks", [](Message& m, Text text) { m.set_with_masks(ParseSwitch(text)); }},
    {"request_id", [](Message& m, Text text) { m.set_request_id(text); }},
    {"tiling", SetTiling},
    {"tile_size", [](Message& m, Text text) { m.mutable_tiling()->set_tile_size(Integer(text)); }},
    {"tile_overlap", [](Message& m, Text text) { m.mutable_tiling()->set_overlap(Number(text)); }},
    {"width", [](Message& m, Text text) { m.mutable_raw_image()->set_width(Integer(text)); }},
    {"height", [](Message& m, Text text) { m.mutable_raw_image()->set_height(Integer(text)); }},
    {"format", [](Message& m, Text text) { m.mutable_raw_image()->set_format(ParseFormat(text)); }},
};

Error UnknownParameter(const std::string& name) {
  std::vector<std::string> known;
  known.reserve(kParameters.size());
  for (const auto& parameter : kParameters) known.push_back(parameter.first);
  return Error(Code::kInvalidArgument, "There is no query parameter {}. {}The parameters are {}.",
               Quoted(name), DidYouMean(name, known), fmt::join(known, ", "));
}

}  // namespace

Message ParseQuery(const std::multimap<std::string, std::string>& query) {
  Message message;
  message.set_encoded_image("");
  for (const auto& [name, value] : query) {
    const auto parameter = kParameters.find(name);
    if (parameter == kParameters.end()) throw UnknownParameter(name);
    if (name != "labels" && query.count(name) > 1) {
      throw Error(Code::kInvalidArgument, "The query gives {} more than once.", name);
    }
    if (ValidUtf8(value) != value) throw Error(Code::kInvalidArgument, "{} is not UTF-8.", name);
    try {
      parameter->second(message, value);
    } catch (const Error& error) {
      throw Error(error.code(), "{}: {}", name, error.what());
    }
  }
  if (message.has_raw_image() && !(query.contains("width") && query.contains("height"))) {
    throw Error(Code::kInvalidArgument,
                "Raw pixels need both width and height. For an image file, leave out width, height "
                "and format.");
  }
  return message;
}

}  // namespace boxserve::http
