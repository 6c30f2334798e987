#include "core/families/family.h"

#include <array>

#include "core/api/params.h"
#include "core/base/text.h"
#include "core/families/labels.h"

namespace boxserve {
namespace {

struct FamilyEntry {
  std::string_view name;
  Recogniser* recognise;
  bool takes_values;  // Its YAML may give mean, std and scale.
};

// Those with a signature of their own come first. YOLO takes any file left that wants one tensor.
constexpr auto kFamilies = std::to_array<FamilyEntry>({
    {"torchvision", RecogniseTorchvision, false},
    {"detectron2", RecogniseDetectron2, false},
    {"detr", RecogniseDetr, true},
    {"yunet", RecogniseYunet, true},
    {"yolox", RecogniseYolox, true},
    {"yolo", RecogniseYolo, false},
});

// Classes that settle the family of a detector whose tensors would pass for a YOLO's.
constexpr auto kTellingClasses = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"RTDETR", "detr"},
    {"RTDetr", "detr"},
    {"DFine", "detr"},
    {"DFINE", "detr"},
    {"YOLOX", "yolox"},
    {"Yolox", "yolox"},
});

std::string_view FamilyBuiltFrom(const Source& source) {
  if (source.metadata.head.starts_with("RTDETR")) return "detr";
  for (const auto& [class_start, family] : kTellingClasses) {
    if (source.facts.HasClass(class_start)) return family;
  }
  return source.facts.HasWeight("head.obj_preds.") ? "yolox" : "";
}

// Whatever family is named: its tuple of boxes, labels and scores would pass for Detectron2's.
void RefuseWrappedTorchvision(const Source& source) {
  const bool bare = source.signature.gives == Signature::Gives::kLossesAndRecordList;
  if (bare || !source.facts.HasClass("GeneralizedRCNNTransform")) return;
  RefuseModel(
      "This is a torchvision detector that was traced or wrapped, as {}. Save the bare model, "
      "with `torch.jit.script(model.eval())`, or use `boxserve-models export`.",
      source.signature.text);
}

void CheckFamilyName(const std::string& name) {
  std::vector<std::string> names;
  for (const FamilyEntry& entry : kFamilies) {
    if (entry.name == name) return;
    names.emplace_back(entry.name);
  }
  RefuseModel("There is no family {}. {}The families are {}.", Quoted(name),
              DidYouMean(name, names), ListSome(names));
}

// The family that the YAML or the file names, or nothing.
std::string NamedFamily(const Source& source, const ModelConfig& config) {
  std::string named = config.family.value_or(source.metadata.family);
  if (!named.empty()) CheckFamilyName(named);
  const std::string_view built = FamilyBuiltFrom(source);
  if (built.empty()) return named;
  // Forks of YOLOv5 borrow YOLOX's head, and go on feeding it as a YOLO.
  if (built == "yolox" && source.metadata.family == "yolo") {
    if (config.family) return named;
    RefuseModel(
        "The file has a YOLO's metadata, but YOLOX's layers. Put `family: yolo` in its YAML if it "
        "takes RGB from 0 to 1, or `family: yolox` if it takes BGR from 0 to 255.");
  }
  if (config.family && named != built) {
    RefuseModel("The file was built as a {} model, and not as {}. Remove `family` from its YAML.",
                built, Quoted(named));
  }
  return std::string(built);
}

void CheckKeys(const FamilyEntry& entry, const ModelSpec& spec, const ModelConfig& config) {
  const bool is_detr = entry.recognise == RecogniseDetr;
  const bool scores_logits =
      config.scoring == Scoring::kSoftmax || config.scoring == Scoring::kSigmoid;
  if (config.scoring && (scores_logits ? !is_detr : entry.recognise != RecogniseYolo)) {
    RefuseModel("This scoring does not apply to a {} model. Remove it.", entry.name);
  }
  if (config.resize && !is_detr) {
    RefuseModel("resize does not apply to a {} model. Remove it.", entry.name);
  }
  if ((config.mean || config.deviation || config.scale) && !entry.takes_values) {
    RefuseModel("mean, std and scale do not apply to a {} model. Remove them.", entry.name);
  }
  const bool has_input_size = spec.input_size.pixels() > 0;
  if (has_input_size && (config.min_size || config.max_size)) {
    RefuseModel("min_size and max_size do not apply to a {} model{}. Use input_size.", entry.name,
                is_detr ? " that stretches its images" : "");
  }
  if (!has_input_size && config.input_size) {
    RefuseModel("input_size does not apply to a {} model{}. Use min_size and max_size.", entry.name,
                is_detr ? " without `resize: stretch`" : "");
  }
}

void ApplyLabelsAndDefaults(const Source& source, const ModelConfig& config, Family& family) {
  ModelSpec& spec = family.spec;
  if (!source.metadata.labels.empty()) spec.labels = source.metadata.labels;
  spec.labels = LabelsByClass(config.labels.value_or(spec.labels), spec.class_count,
                              family.has_background_class);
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
    if (config.max_detections) spec.tiled_max_detections = defaults.max_detections;
    if (spec.nms_iou) spec.nms_iou = defaults.nms_iou;
  } catch (const Error& error) {
    RefuseModel("In the model's YAML, {}", error.what());
  }
}

}  // namespace

std::shared_ptr<const Family> RecogniseFamily(Source& source, const ModelConfig& config) {
  const std::string named = NamedFamily(source, config);
  RefuseWrappedTorchvision(source);
  for (const FamilyEntry& entry : kFamilies) {
    // Up to 8.4.60, Ultralytics gave its RT-DETR the very metadata of a YOLO.
    const bool may_be_misnamed =
        !config.family && named == "yolo" && entry.recognise == RecogniseDetr;
    if (!named.empty() && named != entry.name && !may_be_misnamed) continue;
    std::unique_ptr<Family> family = entry.recognise(source, config, named == entry.name);
    if (!family) continue;
    CheckKeys(entry, family->spec, config);
    family->spec.family = entry.name;
    ApplyLabelsAndDefaults(source, config, *family);
    return family;
  }
  RefuseModel("The model's {} is not that of {}. docs/models.md lists what is served.",
              source.signature.text,
              named.empty() ? "any known detector" : "the family " + Quoted(named));
}

}  // namespace boxserve
