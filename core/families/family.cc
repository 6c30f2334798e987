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
  bool fits_into_input_size;  // Otherwise it is sized by min_size and max_size.
};

// Those with a signature of their own come first. YOLO takes any file left that wants one tensor.
constexpr auto kFamilies = std::to_array<FamilyEntry>({
    {"torchvision", RecogniseTorchvision, false},
    {"detectron2", RecogniseDetectron2, false},
    {"detr", RecogniseDetr, false},
    {"yolo", RecogniseYolo, true},
});

// Detectors whose tensors pass for those of a family above, by a class that they are built from.
struct Lookalike {
  std::string_view class_start;
  std::string_view description;
};

constexpr std::string_view kSigmoidDetr = "a DETR that is scored by sigmoid";
constexpr auto kLookalikes = std::to_array<Lookalike>({
    {"RTDETR", "RT-DETR"},
    {"RTDetr", "RT-DETR"},
    {"DFine", "D-FINE"},
    {"DFINE", "D-FINE"},
    {"YOLOX", "YOLOX"},
    {"Yolox", "YOLOX"},
    {"ConditionalDetr", kSigmoidDetr},
    {"ConditionalDETR", kSigmoidDetr},
    {"DeformableDetr", kSigmoidDetr},
    {"DeformableDETR", kSigmoidDetr},
    {"DabDetr", kSigmoidDetr},
    {"DABDETR", kSigmoidDetr},
    {"RfDetr", kSigmoidDetr},
    {"RFDETR", kSigmoidDetr},
    {"LWDETR", kSigmoidDetr},
    {"LwDetr", kSigmoidDetr},
});

void RefuseLookalikes(const Source& source) {
  for (const Lookalike& other : kLookalikes) {
    if (!source.facts.HasClass(other.class_start)) continue;
    RefuseModel("The file was built from {}, which is not served. docs/models.md lists what is.",
                other.description);
  }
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

void CheckKeys(const FamilyEntry& entry, const ModelConfig& config) {
  if (config.scoring && entry.recognise != RecogniseYolo) {
    RefuseModel("scoring does not apply to a {} model. Remove it.", entry.name);
  }
  if (entry.fits_into_input_size && (config.min_size || config.max_size)) {
    RefuseModel("min_size and max_size do not apply to a {} model. Use input_size.", entry.name);
  }
  if (!entry.fits_into_input_size && config.input_size) {
    RefuseModel("input_size does not apply to a {} model. Use min_size and max_size.", entry.name);
  }
}

void ApplyLabelsAndDefaults(const Source& source, const ModelConfig& config, Family& family) {
  ModelSpec& spec = family.spec;
  spec.labels = LabelsByClass(config.labels.value_or(source.metadata.labels), spec.class_count,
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
  const std::string named = config.family.value_or(source.metadata.family);
  if (!named.empty()) CheckFamilyName(named);
  RefuseLookalikes(source);
  RefuseWrappedTorchvision(source);
  for (const FamilyEntry& entry : kFamilies) {
    if (!named.empty() && named != entry.name) continue;
    std::unique_ptr<Family> family = entry.recognise(source, config, !named.empty());
    if (!family) continue;
    CheckKeys(entry, config);
    family->spec.family = entry.name;
    ApplyLabelsAndDefaults(source, config, *family);
    return family;
  }
  RefuseModel("The model's {} is not that of {}. docs/models.md lists what is served.",
              source.signature.text,
              named.empty() ? "any known detector" : "the family " + Quoted(named));
}

}  // namespace boxserve
