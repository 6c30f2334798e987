#include "core/families/family.h"

#include <array>
#include <utility>

#include "core/api/params.h"
#include "core/base/text.h"

namespace boxserve {
namespace {

struct FamilyEntry {
  std::string_view name;
  decltype(&RecogniseYolo) recognise;
  bool fits_into_input_size;  // Otherwise it is sized by min_size and max_size.
};

// Those with a signature of their own come first. YOLO takes any file left that wants one tensor.
constexpr std::array<FamilyEntry, 4> kFamilies = {{
    {"torchvision", RecogniseTorchvision, false},
    {"detectron2", RecogniseDetectron2, false},
    {"detr", RecogniseDetr, false},
    {"yolo", RecogniseYolo, true},
}};

void CheckFamilyName(const std::string& name) {
  std::vector<std::string> names;
  for (const FamilyEntry& entry : kFamilies) {
    if (entry.name == name) return;
    names.emplace_back(entry.name);
  }
  RefuseModel("There is no family {}. {}The families are {}.", Quoted(name),
              DidYouMean(name, names), ListSome(names));
}

void CheckSizeKeys(const FamilyEntry& entry, const ModelConfig& config) {
  if (entry.fits_into_input_size && (config.min_size || config.max_size)) {
    RefuseModel("min_size and max_size do not apply to a {} model. Use input_size.", entry.name);
  }
  if (!entry.fits_into_input_size && config.input_size) {
    RefuseModel("input_size does not apply to a {} model. Use min_size and max_size.", entry.name);
  }
}

void ApplyLabelsAndDefaults(const ScriptFile& file, const ModelConfig& config, ModelSpec& spec) {
  spec.labels = config.labels.value_or(file.metadata().labels);
  if (!spec.labels.empty() && spec.class_count > 0 &&
      std::cmp_not_equal(spec.labels.size(), spec.class_count)) {
    RefuseModel(
        "The model has {} classes, but {} labels. Give one for each class as `labels` in "
        "its YAML.",
        spec.class_count, spec.labels.size());
  }
  spec.reduce_jpeg_to = config.reduce_jpeg_to.value_or(0);
  spec.min_score = std::max(spec.min_score, spec.lowest_min_score);
  spec.max_detections = spec.most_detections.value_or(spec.max_detections);
  try {
    // A default in the YAML is held to the same limits as an option in a request.
    const DetectParams defaults = ResolveParams({.min_score = config.min_score,
                                                 .nms_iou = config.nms_iou,
                                                 .max_detections = config.max_detections},
                                                spec);
    spec.min_score = defaults.min_score;
    spec.max_detections = defaults.max_detections;
    if (spec.nms_iou) spec.nms_iou = defaults.nms_iou;
  } catch (const Error& error) {
    RefuseModel("In the model's YAML, {}", error.what());
  }
}

}  // namespace

std::shared_ptr<const Family> RecogniseFamily(ScriptFile& file, const ModelConfig& config) {
  const std::string named = config.family.value_or(file.metadata().family);
  if (!named.empty()) CheckFamilyName(named);
  for (const FamilyEntry& entry : kFamilies) {
    if (!named.empty() && named != entry.name) continue;
    std::unique_ptr<Family> family = entry.recognise(file, config, !named.empty());
    if (!family) continue;
    CheckSizeKeys(entry, config);
    family->spec.family = entry.name;
    ApplyLabelsAndDefaults(file, config, family->spec);
    return family;
  }
  RefuseModel(
      "The model's forward({}) -> {} is not that of {}. docs/models.md lists what is served.",
      file.ArgumentTypes(), file.ResultType(),
      named.empty() ? "any known detector" : "the family " + Quoted(named));
}

}  // namespace boxserve
