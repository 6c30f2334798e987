#include <c10/core/InferenceMode.h>

#include "core/families/cells/cell_family.h"
#include "core/families/feeding/blank_runs.h"

namespace boxserve {
namespace {

struct YoloxHead {
  int classes = 0;
  int coarsest = 0;
  bool decoded = false;
};

class Yolox : public CellFamily {
 public:
  Yolox(const Feeding& feeding, int batch, const YoloxHead& head)
      : CellFamily(feeding, batch, head.decoded ? 0 : head.coarsest), decoded_(head.decoded) {
    spec.variant = head.decoded ? "decoded head" : "undecoded head";
    spec.class_count = head.classes;
    spec.min_score = 0.25F;
    spec.nms_iou = 0.45F;
  }

 private:
  at::Tensor HeadOf(const c10::IValue& output) const override {
    return TensorsIn(output)[0].to(at::kFloat, /*non_blocking=*/false, /*copy=*/!decoded_);
  }

  bool decoded_;
};

double MeanOf(const at::Tensor& values) { return values.mean().item<double>(); }

// A centre in pixels lies near its own cell, and sizes are positive.
bool IsDecoded(const at::Tensor& rows, const at::Tensor& cells) {
  const at::Tensor offsets = rows.slice(1, 0, 2).div(cells.slice(1, 2)).sub(cells.slice(1, 0, 2));
  return std::abs(MeanOf(offsets) - 0.5) < 1 && MeanOf(offsets.abs()) < 3 &&
         rows.slice(1, 2, 4).min().item<float>() >= 0;
}

// An offset is about half a cell on average. Distances to a box's sides are more, and fractions of
// the image stay from 0 to 1, as does whatever has passed a sigmoid.
bool IsUndecoded(const at::Tensor& rows) {
  const at::Tensor offsets = rows.slice(1, 0, 2);
  return std::abs(MeanOf(offsets) - 0.5) < 1 && MeanOf(offsets.abs()) < 3 &&
         !AllWithin(rows.slice(1, 0, 4), -0.05, 1.5);
}

std::optional<YoloxHead> YoloxHeadIn(const BlankRun& run, bool named) {
  const at::Tensor& head = run.tensors[0];
  if (run.tensors.size() != 1 || head.dim() != 3 || head.size(2) < 6) return std::nullopt;
  const at::Tensor rows = OnHost(head[0]);
  if (!AllWithin(rows.slice(1, 4), 0, 1)) return std::nullopt;
  for (const int coarsest : {kCoarsestCell, 2 * kCoarsestCell}) {
    const at::Tensor cells = CellsOf(run.size, coarsest);
    if (cells.size(0) != rows.size(0)) continue;
    const bool decoded = IsDecoded(rows, cells);
    // Decoded, it cannot be told from a YOLOv5 with one anchor, which is fed in another way.
    if (decoded ? !named : !IsUndecoded(rows)) break;
    return YoloxHead{static_cast<int>(rows.size(1)) - 5, coarsest, decoded};
  }
  return std::nullopt;
}

// YOLOX 0.1.0, and ByteTrack after it, normalised their images, and their files look no different.
// Values fifty times those that such a model was trained on make its sizes overflow.
void RefuseIfTrainedOnSmallerValues(const Source& source, const Family& yolox,
                                    const YoloxHead& head) {
  constexpr double kLargestLog = 12;  // Trained models stay below 6.
  const c10::InferenceMode no_gradients;
  Input probe = yolox.Prepare(ProbeImageOf(0, kProbeSize));
  const c10::IValue output =
      source.Try(yolox.Feed(std::array{&probe}, {.batch_size = yolox.least_batch}));
  const at::Tensor sizes = OnHost(TensorsIn(output)[0][0]).slice(1, 2, 4);
  if (AllWithin(head.decoded ? sizes.div(kFinestCell).log() : sizes, -kLargestLog, kLargestLog)) {
    return;
  }
  RefuseModel(
      "This is a YOLOX, but it gives absurd boxes for values from 0 to 255. If it was trained as "
      "YOLOX 0.1.0 and ByteTrack train, put `color: rgb`, `scale: 1/255`, `mean: [0.485, 0.456, "
      "0.406]` and `std: [0.229, 0.224, 0.225]` in its YAML. If it does take them, put `scale: "
      "1`.");
}

}  // namespace

std::unique_ptr<Family> RecogniseYolox(Source& source, const ModelConfig& config, bool named) {
  if (source.signature.takes != Signature::Takes::kTensor) return nullptr;
  if (!named && (source.facts.calls_nms || source.facts.calls_top_k)) return nullptr;
  BlankRunner runner(source, config);
  const std::optional<BlankRun> tried = runner.AtOwnSize();
  const std::optional<YoloxHead> head = tried ? YoloxHeadIn(*tried, named) : std::nullopt;
  if (!head && !named) return nullptr;
  const BlankRun& run = runner.Require(tried);
  if (!head) {
    RefuseModel(
        "A YOLOX returns [batch, cells, 5 + classes]: a centre and a size, in pixels or relative "
        "to the cell, and then probabilities. For an image of {} x {} this model returns {}, which "
        "is not that. Export it with YOLOX's tools/export_onnx.py.",
        run.size.width, run.size.height, DescribeShapes(run.output));
  }
  Feeding feeding = {
      .fit = Feeding::Fit::kTopLeft, .size = run.size, .color = Color::kBgr, .scale = 1};
  feeding.SetValues(source.metadata, config);
  auto yolox = std::make_unique<Yolox>(feeding, run.batch, *head);
  if (!config.scale) RefuseIfTrainedOnSmallerValues(source, *yolox, *head);
  return yolox;
}

}  // namespace boxserve
