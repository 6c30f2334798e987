#include "core/api/params.h"

#include <charconv>
#include <cmath>
#include <set>
#include <utility>

#include "core/base/strings.h"
#include "core/base/text.h"

namespace boxserve {
namespace {

// Thresholds in a graph are doubles, and those in a request are floats.
constexpr float kRounding = 1e-6F;
// Bounds the time for which one request holds its lane.
constexpr int kMostMasks = 1000;
constexpr int kSmallestInputSize = 32;
// The lowest that Ultralytics filters by, which it does when it validates.
constexpr float kLetterboxedMinScore = 0.001F;

void CheckFraction(std::string_view option, float value) {
  if (value >= 0 && value <= 1) return;
  throw Error(Code::kInvalidArgument, "{} must be a number from 0 to 1, but it is {}.", option,
              value);
}

float CheckedMinScore(std::string_view option, float asked, const ModelSpec& spec) {
  CheckFraction(option, asked);
  if (asked > 0 && asked < spec.lowest_min_score - kRounding) {
    throw Error(Code::kInvalidArgument,
                "{0} is {1}, but this model drops scores up to {2} by itself. Ask for {2} or "
                "more, or 0 for all that it gives, or export it with a lower threshold.",
                option, asked, spec.lowest_min_score);
  }
  return asked;
}

float NmsIou(std::optional<float> asked, const ModelSpec& spec) {
  if (!asked) return spec.nms_iou.value_or(0);
  CheckFraction("nms_iou", *asked);
  if (spec.nms_iou) return *asked;
  if (!spec.baked_nms_iou) {
    throw Error(Code::kInvalidArgument,
                "nms_iou cannot be set: this model ({}) has no NMS step to adjust. Leave it out.",
                spec.variant);
  }
  if (std::abs(*asked - *spec.baked_nms_iou) > kRounding) {
    throw Error(Code::kInvalidArgument,
                "nms_iou is {}, but this model has {} baked in. Leave it out, or export the model "
                "with another.",
                *asked, *spec.baked_nms_iou);
  }
  return *asked;
}

int MaxDetectionsOfPass(const Request& request, const ModelSpec& spec) {
  const int wanted = MaxDetectionsOfReply(request, spec);
  if (wanted < 1) {
    throw Error(Code::kInvalidArgument, "max_detections must be at least 1, but it is {}.", wanted);
  }
  const int most = spec.most_detections.value_or(wanted);
  if (request.max_detections && wanted > most && !request.tiling) {
    throw Error(Code::kInvalidArgument,
                "max_detections is {}, but this model gives at most {}. Ask for no more, or for "
                "tiling, or export it with a higher limit.",
                wanted, most);
  }
  return std::min(wanted, most);
}

// The class beyond the named ones that LabelOf writes as `label`, if there can be one.
std::optional<int> UnnamedClass(std::string_view label, const ModelSpec& spec) {
  int id = -1;
  std::from_chars(label.data(), label.data() + label.size(), id);
  const bool exists = spec.class_count > 0 ? id < spec.class_count : spec.labels.empty();
  if (id < 0 || !exists || LabelOf(id, spec) != label) return std::nullopt;
  return id;
}

// A model may give one name to several classes.
std::vector<int> ClassesCalled(std::string_view label, const ModelSpec& spec) {
  std::vector<int> classes;
  for (int id = 0; std::cmp_less(id, spec.labels.size()); ++id) {
    if (spec.labels[id] == label) classes.push_back(id);
  }
  if (const auto id = UnnamedClass(label, spec)) classes.push_back(*id);
  return classes;
}

std::vector<int> RequireClassesCalled(std::string_view label, const ModelSpec& spec) {
  std::vector<int> classes = ClassesCalled(label, spec);
  if (!classes.empty()) return classes;
  if (spec.labels.empty()) {
    throw Error(Code::kInvalidArgument,
                "This model has no label {}: it has only class numbers. Filter by number, or "
                "give it `labels` in its YAML.",
                Quoted(label));
  }
  throw Error(Code::kInvalidArgument, "This model has no label {}. {}Its labels are {}.",
              Quoted(label), DidYouMean(label, spec.labels), ListSome(spec.labels));
}

void CheckClassId(int id, const ModelSpec& spec) {
  const int count = spec.class_count > 0 ? spec.class_count : static_cast<int>(spec.labels.size());
  if (id >= 0 && (id < count || count == 0)) return;
  throw Error(Code::kInvalidArgument, "class_ids has {}, but this model's classes go from 0{}.", id,
              count == 0 ? "" : fmt::format(" to {}", count - 1));
}

std::vector<int> WantedClasses(const Request& request, const ModelSpec& spec) {
  std::set<std::string_view> labels;
  for (const std::string& value : request.labels) {
    // A label may itself have a comma, as ImageNet's do.
    if (value.find(',') == std::string::npos || std::ranges::count(spec.labels, value) > 0) {
      labels.insert(value);
    } else {
      for (const std::string_view label : Split(value, ',')) labels.insert(Trim(label));
    }
  }
  std::set<int> classes;
  for (const std::string_view label : labels) {
    for (const int id : RequireClassesCalled(label, spec)) classes.insert(id);
  }
  for (const int id : request.class_ids) {
    CheckClassId(id, spec);
    classes.insert(id);
  }
  return {classes.begin(), classes.end()};
}

void SetMinScores(const Request& request, const ModelSpec& spec, DetectParams& params) {
  params.min_score =
      request.letterboxed ? std::max(kLetterboxedMinScore, spec.lowest_min_score) : spec.min_score;
  if (request.min_score) params.min_score = CheckedMinScore("min_score", *request.min_score, spec);
  params.other_min_score = params.min_score;

  // Whoever sets min_score is promised nothing below it, whatever the model's YAML says.
  std::map<std::string, float> by_label = request.label_min_scores;
  if (!request.min_score && !request.letterboxed) {
    by_label.insert(spec.label_min_scores.begin(), spec.label_min_scores.end());
  }
  for (const auto& [label, score] : by_label) {
    CheckedMinScore("label_min_scores for " + Quoted(label), score, spec);
    for (const int id : RequireClassesCalled(label, spec)) params.class_min_scores[id] = score;
    params.min_score = std::min(params.min_score, score);
  }
}

std::optional<Size> ChosenInputSize(std::optional<int> side, const ModelSpec& spec) {
  if (!side) return std::nullopt;
  const int step = spec.input_size_step;
  if (step == 0) {
    const Size own = spec.input_size;
    if (own.pixels() > 0 && *side == std::max(own.width, own.height)) return std::nullopt;
    throw Error(Code::kInvalidArgument,
                "input_size cannot be set: this model's file decides its size. Leave it out, ask "
                "for tiling, or export the model for any size.");
  }
  if (*side < kSmallestInputSize) {
    throw Error(Code::kInvalidArgument, "input_size must be at least {}, but it is {}.",
                kSmallestInputSize, *side);
  }
  if (*side % step != 0) {
    throw Error(Code::kInvalidArgument,
                "input_size is {}, but this model takes multiples of {}, such as {}.", *side, step,
                std::max(*side / step, 1) * step);
  }
  return Size{*side, *side};
}

// The size that makes the model's own letterbox leave the image as it is.
std::optional<Size> LetterboxedInputSize(const Request& request, const ModelSpec& spec) {
  const auto* raw = std::get_if<RawImage>(&request.image);
  if (raw == nullptr || request.input_size || request.tiling || request.with_masks) {
    throw Error(Code::kInvalidArgument,
                "input_size, tiling and with_masks go with an image file, not with a tensor. Leave "
                "them out, or send the file.");
  }
  const Size size = raw->size;
  const Size own = spec.input_size;
  if (own.pixels() == 0 || size == own) return std::nullopt;
  const int step = spec.input_size_step;
  if (step > 0 && size.width % step == 0 && size.height % step == 0) return size;
  throw Error(Code::kInvalidArgument,
              "The tensor is {} high and {} wide, but this model takes {}. Letterbox the image to "
              "that, or send its file.",
              size.height, size.width,
              step > 0 ? fmt::format("multiples of {}", step)
                       : fmt::format("{} by {}", own.height, own.width));
}

}  // namespace

int MaxDetectionsOfReply(const Request& request, const ModelSpec& spec) {
  if (request.max_detections) return *request.max_detections;
  if (!request.tiling) return spec.max_detections;
  return std::max(spec.max_detections, spec.tiled_max_detections);
}

DetectParams ResolveParams(const Request& request, const ModelSpec& spec) {
  if (request.with_masks && !spec.has_masks) {
    throw Error(Code::kInvalidArgument,
                "with_masks is set, but this model gives no masks. Leave it out, or use a YOLO "
                "segmentation model or torchvision's Mask R-CNN.");
  }
  if (request.with_masks && MaxDetectionsOfReply(request, spec) > kMostMasks) {
    throw Error(Code::kInvalidArgument,
                "with_masks gives at most {0} masks. Set max_detections to {0} or fewer.",
                kMostMasks);
  }
  if (request.agnostic_nms && !spec.nms_iou) {
    throw Error(Code::kInvalidArgument,
                "agnostic_nms cannot be set: this model ({}) has no NMS step to adjust. Leave it "
                "out.",
                spec.variant);
  }
  DetectParams params = {
      .nms_iou = NmsIou(request.nms_iou, spec),
      .max_detections = MaxDetectionsOfPass(request, spec),
      .classes = WantedClasses(request, spec),
      .with_masks = request.with_masks,
      .agnostic_nms = request.agnostic_nms,
      .input_size = request.letterboxed ? LetterboxedInputSize(request, spec)
                                        : ChosenInputSize(request.input_size, spec),
      .with_mask_prototypes = request.letterboxed && spec.mask_prototype_count > 0};
  SetMinScores(request, spec, params);
  return params;
}

void LimitInputSize(const DetectParams& params, const ModelSpec& spec, int longest_side) {
  if (!params.input_size) return;
  const int asked = std::max(params.input_size->width, params.input_size->height);
  const int most =
      std::max({longest_side, spec.native_side, spec.input_size.width, spec.input_size.height});
  if (asked <= most) return;
  throw Error(Code::kResourceExhausted,
              "An input size of {} is above the server's limit of {}. Ask for less, or for tiling, "
              "or raise --max-input-size.",
              asked, most);
}

std::string LabelOf(int class_id, const ModelSpec& spec) {
  const bool named = class_id >= 0 && std::cmp_less(class_id, spec.labels.size());
  return named ? spec.labels[class_id] : std::to_string(class_id);
}

}  // namespace boxserve
