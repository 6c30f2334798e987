#include "core/serving/tuning.h"

#include <fmt/ranges.h>

#include <array>
#include <cmath>
#include <ranges>
#include <set>

#include "core/base/log.h"
#include "core/base/text.h"
#include "core/devices/classify_fault.h"
#include "core/network/rewrites.h"

namespace boxserve {
namespace {

bool IsRounding(std::optional<double> deviation) {
  return deviation && *deviation <= Tolerance(Precision::kFp32);
}

// A sample is taken with every anchor computed, but a sparse head serves with most left out. This
// has both predictors detect the probe's best few anchors, whatever their scores.
bool AgreeWhenSparse(const Predictor& sparse, const Predictor& dense, const RunContext& context) {
  constexpr int kCandidates = 32;
  Input probe = dense.Probe(0);
  probe.params = {
      .nms_iou = 1, .max_detections = kCandidates, .with_masks = dense.family->spec.has_masks};
  const auto detect = [&](const Predictor& predictor) {
    StageTimes untimed;
    return predictor.Run(std::array{&probe}, context, untimed).front().detections;
  };
  Detections expected = detect(dense);
  if (expected.size() < 2) return false;

  // The threshold goes into the widest gap, where rounding cannot move a score across it.
  const auto gap_before = [&](size_t rank) {
    return expected[rank - 1].score / expected[rank].score;
  };
  const size_t kept =
      std::ranges::max(std::views::iota(expected.size() / 2, expected.size()), {}, gap_before);
  if (gap_before(kept) > 1.001F) {
    probe.params.min_score = (expected[kept - 1].score + expected[kept].score) / 2;
    expected.resize(kept);
    return SameDetections(detect(sparse), expected);
  }
  // With so many ties, only the threshold's having kept them all can be checked.
  probe.params.min_score = expected.back().score * 0.999F;
  return detect(sparse).size() == expected.size();
}

// Applies rewrites one on top of another, and drops each that changes the results.
class Tuner {
 public:
  Tuner(std::string name, Predictor untouched, const Sample& reference, const RunContext& context)
      : name_(std::move(name)),
        best_(std::move(untouched)),
        reference_(reference),
        context_(context) {}

  // `apply` may throw a reason of its own to drop the rewrite. Returns whether it is kept.
  bool Try(std::string_view rewrite, const std::function<void(Predictor&)>& apply) {
    try {
      Predictor candidate = best_;
      apply(candidate);
      if (candidate.network == best_.network) return false;
      Check(candidate);
      best_ = std::move(candidate);
      kept_.emplace_back(rewrite);
      return true;
    } catch (const std::exception& error) {
      dropped_.push_back(
          fmt::format("The rewrite '{}' is dropped: {}.", rewrite, ClassifyFault(error).reason));
      log::Warning("Model {}: {}", Quoted(name_), dropped_.back());
      return false;
    }
  }

  const Predictor& best() const { return best_; }
  bool kept_any() const { return !kept_.empty(); }

  std::vector<std::string> Notes() const {
    std::vector<std::string> notes = dropped_;
    if (!kept_.empty()) {
      notes.insert(notes.begin(), fmt::format("Checked by value against the untouched model: {}.",
                                              fmt::join(kept_, ", ")));
    }
    return notes;
  }

 private:
  void Check(const Predictor& candidate) const {
    Sample found = candidate.SampleOf(candidate.Probe(0), context_);
    // The sparse head of an end-to-end model takes the place of its taps, and is checked by boxes.
    if (candidate.has_sparse_head) found.taps = reference_.taps;
    const auto deviation = Deviation(found, reference_);
    if (IsRounding(deviation)) return;
    throw FaultError({FaultKind::kWrongResult,
                      deviation ? fmt::format("its results differ by {:.2g}", *deviation)
                                : "the model gives nothing to compare it by"});
  }

  std::string name_;
  Predictor best_;
  const Sample& reference_;
  const RunContext& context_;
  std::vector<std::string> kept_;
  std::vector<std::string> dropped_;
};

Sample TakeReference(const Predictor& untouched, const RunContext& context) {
  try {
    return untouched.SampleOf(untouched.Probe(0), context);
  } catch (const Error&) {
    throw;
  } catch (const std::exception& error) {
    RefuseModel("The model fails on a test image: {}. Check its YAML, or export it again.",
                ClassifyFault(error).reason);
  }
}

// Only what the model returns counts here. Its taps come before the steps that lose or mix images.
bool SameOutput(Sample batched, Sample alone) {
  batched.taps = alone.taps = {};
  // Mask prototypes would agree even where built-in NMS has lost every image but the first.
  const bool found_nothing = !alone.best_scores.empty() && alone.best_scores.front() == 0;
  return !found_nothing && IsRounding(Deviation(batched, alone));
}

// Returns why a batch of `size` cannot be trusted, or nothing if it can.
std::optional<std::string> BatchProblem(const Predictor& predictor, int size,
                                        const RunContext& context) {
  std::array probes = {predictor.Probe(0), predictor.Probe(1)};
  const std::array alone = {predictor.SampleOf(probes[0], context),
                            predictor.SampleOf(probes[1], context)};
  // A full batch shows a limit that is baked in, and a pair a size that is.
  for (const int count : std::set{size, 2}) {
    const std::vector<Sample> batched = predictor.Samples(Alternating(probes, count), context);
    for (int i = 0; i < count; ++i) {
      if (!SameOutput(batched[i], alone.at(i % 2))) {
        return "it cannot be shown that an image gets the same results in a batch as alone";
      }
      if (SameOutput(batched[i], alone.at(1 - i % 2))) {
        return "its results for two test images cannot be told apart";
      }
    }
  }
  return std::nullopt;
}

}  // namespace

Tuned Tune(const std::string& name, const Source& source, std::shared_ptr<const Family> family,
           const std::stop_token& stop) {
  const RunContext context = {.stop = stop};
  const Predictor untouched = {.family = std::move(family), .network = source.Untouched()};
  Tuned tuned = {.reference = TakeReference(untouched, context),
                 .own_scales = source.facts.int8_layers};

  Tuner tuner(name, untouched, tuned.reference, context);
  tuner.Try("frozen", [&](Predictor& predictor) { predictor.network = source.Frozen(); });
  // If freezing passed, that was a second run which agreed with the first.
  if (!tuner.kept_any()) {
    const auto deviation = Deviation(TakeReference(untouched, context), tuned.reference);
    if (deviation && !IsRounding(deviation)) {
      RefuseModel(
          "The model gives NaN, or other results each time, for one test image. Export it again, "
          "after model.eval(), and without random numbers.");
    }
  }
  tuner.Try("channels-last", [](Predictor& predictor) {
    predictor.network =
        predictor.network->Rewritten([](GraphPtr& graph) { SetLayout(graph, true); });
    predictor.channels_last = true;
  });
  tuned.portable = tuner.best();

  fusion::LayerPacker packer;
  for (const auto& [fusion, title] : {std::pair(Fusion::kSparseHead, "sparse YOLO head"),
                                      std::pair(Fusion::kAttention, "fused attention"),
                                      std::pair(Fusion::kConvolutions, "fused convolutions"),
                                      std::pair(Fusion::kLinearLayers, "packed linear layers")}) {
    // After its own NMS, a model leaves the probe no boxes to check a sparse head by.
    if (fusion == Fusion::kSparseHead && source.facts.calls_nms) continue;
    const bool kept = tuner.Try(title, [&](Predictor& predictor) {
      const auto before = predictor.network;
      predictor = Fused(predictor, std::array{fusion}, packer);
      const bool lacks_taps = predictor.has_sparse_head && !tuned.reference.taps.empty();
      const bool by_boxes = fusion == Fusion::kSparseHead || lacks_taps;
      if (predictor.network == before || !by_boxes ||
          AgreeWhenSparse(predictor, tuned.portable, context))
        return;
      throw FaultError({FaultKind::kWrongResult, "it finds other boxes above a threshold"});
    });
    if (kept) tuned.fusions.push_back(fusion);
  }
  tuned.cpu = tuner.best();
  tuned.notes = tuner.Notes();
  return tuned;
}

double RequireAgreement(Sample found, Sample expected, Precision precision) {
  // Scores after a threshold can flip on rounding alone, so they count only if nothing else can.
  if (!expected.dense.empty() || !expected.taps.empty()) {
    found.best_scores = expected.best_scores = {};
  }
  const std::optional<double> deviation = Deviation(found, expected);
  if (deviation && *deviation <= Tolerance(precision)) return *deviation;

  std::string problem = "the model gives nothing to check its results by";
  if (deviation && std::isinf(*deviation)) {
    problem = fmt::format("{} gives NaN or infinity", Name(precision));
  } else if (deviation) {
    problem = fmt::format("{} strays from the CPU's fp32 by {:.2g}, where {} is allowed",
                          Name(precision), *deviation, Tolerance(precision));
  }
  throw FaultError({FaultKind::kWrongResult, problem});
}

BatchLimit FindBatchLimit(const Predictor& predictor, int wanted, const std::stop_token& stop) {
  const int most = predictor.family->most_inputs;
  if (most == 1) return {1, "It takes one image at a time."};
  if (wanted == 1) return {1, "No batch is asked for; --max-batch or max_batch asks for one."};

  const int size = most > 0 ? std::min(most, wanted) : wanted;
  std::optional<std::string> problem;
  try {
    problem = BatchProblem(predictor, size, {.stop = stop});
  } catch (const std::exception& error) {
    problem = "a batch fails with " + ClassifyFault(error).reason;
  }
  if (problem) return {1, fmt::format("It is not batched: {}.", *problem)};
  return {size, fmt::format("Batches of up to {} give each image its own results.", size)};
}

}  // namespace boxserve
