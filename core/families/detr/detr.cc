#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>

#include <array>

#include "core/families/detr/detr_head.h"

namespace boxserve {
namespace {

// One image's candidates on the CPU, in the order of the queries.
struct DetrCandidates {
  at::Tensor boxes;      // [queries, 4]
  at::Tensor scores;     // [queries, choices]: one choice, or one for each class
  at::Tensor class_ids;  // Likewise
};

std::string DetrVariant(const DetrHead& head) {
  if (head.kind == DetrHead::Kind::kSoftmax) return fmt::format("{} queries", head.queries);
  return fmt::format("{} queries, scored by sigmoid", head.queries);
}

class Detr : public FedFamily {
 public:
  Detr(const DetrHead& head, const Feeding& feeding, int batch)
      : FedFamily(feeding, batch), head_(head) {
    spec.variant = DetrVariant(head);
    spec.class_count = head.classes;
    spec.most_detections = head.queries;
    if (head.kind == Kind::kScores || head.kind == Kind::kRows) spec.min_score = 0.25F;
  }

  std::vector<Reading> Read(const c10::IValue& output, Inputs inputs,
                            ops::Placement* /*placement*/) const override {
    const std::vector<at::Tensor> tensors = UsedOnHost(output);
    // Where a query offers every class, the model itself has cut nothing.
    const std::optional<int> limit =
        head_.kind == Kind::kSigmoid ? std::nullopt : spec.most_detections;
    std::vector<Reading> readings(inputs.size());
    for (int64_t i = 0; i < std::ssize(inputs); ++i) {
      const DetrCandidates all = CandidatesOf(tensors, i);
      const Mapping from_fractions = {{.size = {1, 1}}, inputs[i]->original};
      const Picks picks = PickRows(all.scores, all.class_ids, inputs[i]->params, limit);
      Found& found = readings[i].found;
      found.truncated = picks.truncated;
      for (const Pick& pick : picks.rows) {
        const auto corners = CornersOf(all.boxes[pick.row / all.scores.size(1)]);
        found.detections.push_back({from_fractions(corners.data()), pick.score, pick.class_id});
      }
    }
    return readings;
  }

  Sample SampleOf(const c10::IValue& output, int index) const override {
    const std::vector<at::Tensor> tensors = UsedOnHost(output);
    if (!head_.selects_queries) {
      return {.dense = {Values(tensors[head_.scores_at][index]),
                        Values(tensors[head_.boxes_at][index])}};
    }
    // The largest of each column do not depend on the order of the queries. Weighted by the score,
    // they do not depend on which poor proposal was the last to get in, either.
    constexpr int64_t kCompared = 24;
    const DetrCandidates all = CandidatesOf(tensors, index);
    const at::Tensor best = all.scores.amax(1, /*keepdim=*/true);
    const at::Tensor columns = at::cat({best, all.boxes.mul(best)}, 1);
    return {.dense = {Values(std::get<0>(columns.topk(std::min(kCompared, best.size(0)), 0)))}};
  }

 private:
  using Kind = DetrHead::Kind;

  // The others may be large, as masks and hidden states are, and stay where they are.
  std::vector<at::Tensor> UsedOnHost(const c10::IValue& output) const {
    std::vector<at::Tensor> tensors = TensorsIn(output);
    for (const size_t at : {head_.boxes_at, head_.scores_at, head_.class_ids_at}) {
      tensors[at] = OnHost(tensors[at]);
    }
    return tensors;
  }

  DetrCandidates CandidatesOf(const std::vector<at::Tensor>& tensors, int64_t image) const {
    const at::Tensor boxes = tensors[head_.boxes_at][image];
    const at::Tensor scores = tensors[head_.scores_at][image];
    const auto best_class = [&](const at::Tensor& probabilities) {
      const auto [highest, ids] = probabilities.max(1, /*keepdim=*/true);
      return DetrCandidates{boxes.slice(1, 0, 4), highest, ids};
    };
    switch (head_.kind) {
      case Kind::kSoftmax: return best_class(scores.softmax(1).slice(1, 0, -1));
      case Kind::kSigmoid:
        return {boxes, scores.sigmoid(), at::arange(scores.size(1), at::kFloat).expand_as(scores)};
      case Kind::kScores: return best_class(scores.slice(1, 4));
      case Kind::kRows: return {boxes.slice(1, 0, 4), scores.slice(1, 4, 5), scores.slice(1, 5)};
      case Kind::kFinished: break;
    }
    return {boxes.div(kNominalSide), scores.unsqueeze(1),
            tensors[head_.class_ids_at][image].unsqueeze(1)};
  }

  std::array<float, 4> CornersOf(const at::Tensor& row) const {
    const float* box = row.const_data_ptr<float>();
    if (head_.kind == Kind::kFinished) return {box[0], box[1], box[2], box[3]};
    return {box[0] - box[2] / 2, box[1] - box[3] / 2, box[0] + box[2] / 2, box[1] + box[3] / 2};
  }

  DetrHead head_;
};

}  // namespace

std::unique_ptr<Family> MakeDetr(const DetrHead& head, const Feeding& feeding, int batch) {
  return std::make_unique<Detr>(head, feeding, batch);
}

std::unique_ptr<Family> RecogniseDetr(Source& source, const ModelConfig& config, bool named) {
  if (config.scoring == Scoring::kObjectness || config.scoring == Scoring::kObjectnessTimesClass) {
    if (!named) return nullptr;
    RefuseModel("A DETR has no objectness. Its `scoring` is softmax or sigmoid.");
  }
  for (Recogniser* recognise :
       {RecogniseFinishedDetr, RecogniseUltralyticsDetr, RecogniseDetrOfLogits}) {
    if (auto family = recognise(source, config, named)) return family;
  }
  return nullptr;
}

}  // namespace boxserve
