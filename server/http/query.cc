#include "server/http/query.h"

#include <fmt/ranges.h>

#include <climits>
#include <vector>

#include "core/base/error.h"
#include "core/base/strings.h"
#include "core/base/text.h"
#include "server/units.h"

namespace boxserve::http {
namespace {

using Detect = boxserve::Request;

PixelFormat ParseFormat(const std::string& text) {
  constexpr std::pair<const char*, PixelFormat> kFormats[] = {
      {"rgb", PixelFormat::kRgb},   {"bgr", PixelFormat::kBgr},
      {"rgba", PixelFormat::kRgba}, {"bgra", PixelFormat::kBgra},
      {"gray", PixelFormat::kGray}, {"unspecified", PixelFormat::kRgb}};
  for (const auto& [name, format] : kFormats) {
    if (Lowercase(text) == name) return format;
  }
  throw Error(Code::kInvalidArgument, "expected rgb, bgr, rgba, bgra or gray, but got {}.",
              Quoted(text));
}

// Ranges are left to the engine, so that both transports refuse in the same words.
int Integer(const std::string& text) { return ParseInteger(text, INT_MIN, INT_MAX); }
float Number(const std::string& text) { return static_cast<float>(ParseFinite(text)); }

// Each of these two turns its part of the request on.
Tiling& TilingOf(Detect& request) {
  if (!request.tiling) request.tiling.emplace();
  return *request.tiling;
}

RawImage& RawImageOf(Detect& request) {
  if (!std::holds_alternative<RawImage>(request.image)) {
    request.image = RawImage{.format = PixelFormat::kRgb};
  }
  return std::get<RawImage>(request.image);
}

void SetTiling(Detect& request, const std::string& text) {
  if (ParseSwitch(text)) {
    TilingOf(request);
  } else if (request.tiling) {  // Parameters come in order of name, so this one is last.
    throw Error(Code::kInvalidArgument, "it is off, but tile_size or tile_overlap is given.");
  }
}

using Text = const std::string&;
const std::map<std::string, void (*)(Detect&, Text)> kParameters = {
    {"model", [](Detect& r, Text text) { r.model = text; }},
    {"min_score", [](Detect& r, Text text) { r.min_score = Number(text); }},
    {"nms_iou", [](Detect& r, Text text) { r.nms_iou = Number(text); }},
    {"max_detections", [](Detect& r, Text text) { r.max_detections = Integer(text); }},
    {"labels", [](Detect& r, Text text) { r.labels.push_back(text); }},
    {"class_ids", [](Detect& r, Text text) { ParseIntegers(text, r.class_ids); }},
    {"label_min_scores", [](Detect& r, Text text) { ParseLabelScores(text, r.label_min_scores); }},
    {"agnostic_nms", [](Detect& r, Text text) { r.agnostic_nms = ParseSwitch(text); }},
    {"input_size", [](Detect& r, Text text) { r.input_size = Integer(text); }},
    {"with_masks", [](Detect& r, Text text) { r.with_masks = ParseSwitch(text); }},
    {"request_id", [](Detect& r, Text text) { r.id = text; }},
    {"tiling", SetTiling},
    {"tile_size", [](Detect& r, Text text) { TilingOf(r).tile_size = Integer(text); }},
    {"tile_overlap", [](Detect& r, Text text) { TilingOf(r).overlap = Number(text); }},
    {"width", [](Detect& r, Text text) { RawImageOf(r).size.width = Integer(text); }},
    {"height", [](Detect& r, Text text) { RawImageOf(r).size.height = Integer(text); }},
    {"format", [](Detect& r, Text text) { RawImageOf(r).format = ParseFormat(text); }},
};

Error UnknownParameter(const std::string& name) {
  std::vector<std::string> known;
  known.reserve(kParameters.size());
  for (const auto& parameter : kParameters) known.push_back(parameter.first);
  return Error(Code::kInvalidArgument, "There is no parameter {}. {}The parameters are {}.",
               Quoted(name), DidYouMean(name, known), fmt::join(known, ", "));
}

}  // namespace

boxserve::Request ParseQuery(const Parameters& query) {
  Detect request{.image = EncodedImage{}};
  for (const auto& [name, value] : query) {
    const auto parameter = kParameters.find(name);
    if (parameter == kParameters.end()) throw UnknownParameter(name);
    const bool is_list = name == "labels" || name == "class_ids" || name == "label_min_scores";
    if (!is_list && query.count(name) > 1) {
      throw Error(Code::kInvalidArgument, "The request gives {} more than once.", name);
    }
    if (ValidUtf8(value) != value) throw Error(Code::kInvalidArgument, "{} is not UTF-8.", name);
    try {
      parameter->second(request, value);
    } catch (const Error& error) {
      throw Error(error.code(), "{}: {}", name, error.what());
    }
  }
  const bool is_raw = std::holds_alternative<RawImage>(request.image);
  if (is_raw && !(query.contains("width") && query.contains("height"))) {
    throw Error(Code::kInvalidArgument,
                "Raw pixels need both width and height. For an image file, leave out width, height "
                "and format.");
  }
  return request;
}

}  // namespace boxserve::http
