#pragma once

#include "core/families/feeding/blank_runs.h"

namespace boxserve {

// What a DETR returns. Boxes are centres and sizes in fractions of the image, except in the last.
struct DetrHead {
  enum class Kind {
    kSoftmax,   // Logits [batch, queries, classes + 1], the last for "nothing", and boxes
    kSigmoid,   // Logits [batch, queries, classes], and boxes
    kScores,    // [batch, queries, 4 + classes]: Ultralytics' up to 8.4.60
    kRows,      // [batch, rows, 6]: box, score and class. Ultralytics' since
    kFinished,  // Class ids and scores [batch, rows], and corners for an image of kNominalSide
  };

  Kind kind = Kind::kSoftmax;
  int queries = 0;
  int classes = 0;  // 0 if the file does not tell.
  // Its queries are the best of its encoder's proposals, so rounding can reorder them.
  bool selects_queries = false;

  // Positions among the outputs.
  size_t boxes_at = 0;
  size_t scores_at = 0;
  size_t class_ids_at = 0;
};

// DEIMv2 has D-FINE's head, but with such a backbone it normalises its images, as D-FINE does not.
inline bool HasDinoBackbone(const GraphFacts& facts) {
  return facts.HasClass("DINOv3") || facts.HasLayer(".dinov3.") ||
         facts.HasLayer(".spatial_tuning_adapter.");
}

std::unique_ptr<Family> MakeDetr(const DetrHead& head, const Feeding& feeding, int batch);

// Each of these recognises some of the kinds, as a Recogniser does.
Recogniser RecogniseDetrOfLogits;
Recogniser RecogniseUltralyticsDetr;
Recogniser RecogniseFinishedDetr;

}  // namespace boxserve
