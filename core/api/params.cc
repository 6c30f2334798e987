#include "core/api/params.h"

#include <charconv>
#include <cmath>
#include <set>
#include <utility>

#include "core/base/text.h"

namespace boxserve {
namespace {

// Thresholds in a graph are doubles, and those in a request are floats.
constexpr float kRounding = 1e-6F;
// Bounds the time for which one request holds its lane.
constexpr int kMostMasks = 1000;

void CheckFraction(std::string_view option, float value) {
  if (value >= 0 && value <= 1) return;
  throw Error(Code::kInvalidArgument, "{} must be a number from 0 to 1, but it is {}.", option,
              value);
}

float MinScore(std::optional<float> asked, const ModelSpec& spec) {
  if (!asked) return spec.min_score;
  CheckFraction("min_score", *asked);
  if (*asked > 0 && *asked < spec.lowest_min_score - kRounding) {
    throw Error(Code::kInvalidArgument,
                "min_score is {0}, but this model drops scores up to {1} by itself. Ask for {1} or "
                "more, or 0 for all that it gives, or export it with a lower threshold.",
                *asked, spec.lowest_min_score);
  }
  return *asked;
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

std::vector<int> Classes(const std::vector<std::string>& labels, const ModelSpec& spec) {
  std::set<int> classes;
  for (const std::string_view label : std::set<std::string_view>(labels.begin(), labels.end())) {
    const size_t before = classes.size();
    for (int id = 0; std::cmp_less(id, spec.labels.size()); ++id) {
      if (spec.labels[id] == label) classes.insert(id);
    }
    if (const auto id = UnnamedClass(label, spec)) classes.insert(*id);
    if (classes.size() > before) continue;
    if (spec.labels.empty()) {
      throw Error(Code::kInvalidArgument,
                  "This model has no label {}: it has only class numbers. Filter by number, or "
                  "give it `labels` in its YAML.",
                  Quoted(label));
    }
    throw Error(Code::kInvalidArgument, "This model has no label {}. {}Its labels are {}.",
                Quoted(label), DidYouMean(label, spec.labels), ListSome(spec.labels));
  }
  return {classes.begin(), classes.end()};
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
  return {.min_score = MinScore(request.min_score, spec),
          .nms_iou = NmsIou(request.nms_iou, spec),
          .max_detections = MaxDetectionsOfPass(request, spec),
          .classes = Classes(request.labels, spec),
          .with_masks = request.with_masks};
}

std::string LabelOf(int class_id, const ModelSpec& spec) {
  const bool named = class_id >= 0 && std::cmp_less(class_id, spec.labels.size());
  return named ? spec.labels[class_id] : std::to_string(class_id);
}

}  // namespace boxserve
