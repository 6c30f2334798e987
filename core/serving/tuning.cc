#include "core/serving/tuning.h"

#include <fmt/ranges.h>

#include <array>

#include "core/base/log.h"
#include "core/base/text.h"
#include "core/devices/fault.h"
#include "core/network/fuse.h"
#include "core/network/graph_rewrites.h"

namespace boxserve {
namespace {

constexpr double kTolerance = Tolerance(Precision::kFp32);

// Applies rewrites one on top of another, and drops each that changes the results.
class Tuner {
 public:
  Tuner(std::string name, Predictor untouched, const Evidence& reference)
      : name_(std::move(name)), best_(std::move(untouched)), reference_(reference) {}

  void Try(std::string_view rewrite, const std::function<void(Predictor&)>& apply) {
    std::string problem;
    try {
      Predictor candidate = best_;
      apply(candidate);
      if (candidate.network == best_.network) return;
      const std::optional<double> deviation = Deviation(candidate.ExamineProbe(), reference_);
      if (deviation && *deviation <= kTolerance) {
        best_ = std::move(candidate);
        kept_.emplace_back(rewrite);
        return;
      }
      problem = deviation ? fmt::format("its results differ by {:.2g}", *deviation)
                          : "the model gives nothing to compare it by";
    } catch (const std::exception& error) {
      problem = ClassifyFault(error).reason;
    }
    dropped_.push_back(fmt::format("The rewrite '{}' is dropped: {}.", rewrite, problem));
    log::Warning("Model {}: {}", Quoted(name_), dropped_.back());
  }

  // For a rewrite that says whether it found anything to change.
  void TryOnGraph(std::string_view rewrite, bool (*apply)(const GraphPtr&)) {
    Try(rewrite, [&](Predictor& predictor) {
      bool changed = false;
      auto network = predictor.network->Rewritten([&](GraphPtr& graph) { changed = apply(graph); });
      if (changed) predictor.network = std::move(network);
    });
  }

  const Predictor& best() const { return best_; }

  std::vector<std::string> Notes() const {
    std::vector<std::string> notes = dropped_;
    if (!kept_.empty()) {
      notes.insert(notes.begin(), fmt::format("Checked by value against the untouched model: {}.",
                                              fmt::join(kept_, ", ")));
    }
    return notes;
  }

 private:
  std::string name_;
  Predictor best_;
  const Evidence& reference_;
  std::vector<std::string> kept_;
  std::vector<std::string> dropped_;
};

// Only what the model returns counts here. The tensors marked inside it come before the steps that
// lose or mix pictures.
bool SameOutput(const Evidence& batched, Evidence alone) {
  alone.dense.resize(batched.dense.size());
  // Mask prototypes would agree even where built-in NMS has lost every picture but the first.
  const bool found_nothing = !alone.best_scores.empty() && alone.best_scores.front() == 0;
  const std::optional<double> deviation = Deviation(batched, alone);
  return !found_nothing && deviation && *deviation <= kTolerance;
}

// Returns why a batch of `size` cannot be trusted, or nothing if it can.
std::optional<std::string> BatchProblem(const Predictor& predictor, int size) {
  std::array probes = {predictor.Probe(0), predictor.Probe(1)};
  const std::array alone = {predictor.Examine(std::array{&probes[0]}).front(),
                            predictor.Examine(std::array{&probes[1]}).front()};
  // A full batch shows a limit that is baked in, and a pair a size that is.
  for (const int count : {size, 2}) {
    std::vector<Input*> batch;
    batch.reserve(count);
    for (int i = 0; i < count; ++i) batch.push_back(&probes.at(i % 2));
    const std::vector<Evidence> batched = predictor.Examine(batch);
    for (int i = 0; i < count; ++i) {
      if (!SameOutput(batched[i], alone.at(i % 2))) {
        return "it cannot be shown that a picture gets the same results in a batch as alone";
      }
      if (SameOutput(batched[i], alone.at(1 - i % 2))) {
        return "its results for two test pictures cannot be told apart";
      }
    }
  }
  return std::nullopt;
}

}  // namespace

Tuned Tune(const std::string& name, const ScriptFile& file, std::shared_ptr<const Family> family) {
  const Predictor untouched = {.family = std::move(family), .network = file.Untouched()};
  Tuned tuned;
  try {
    tuned.reference = untouched.ExamineProbe();
  } catch (const Error&) {
    throw;
  } catch (const std::exception& error) {
    RefuseModel("The model fails on a test picture: {}. Check its YAML, or export it again.",
                ClassifyFault(error).reason);
  }

  Tuner tuner(name, untouched, tuned.reference);
  tuner.Try("frozen", [&](Predictor& predictor) { predictor.network = file.Frozen(); });
  tuner.Try("channels-last", [](Predictor& predictor) {
    predictor.network = predictor.network->Rewritten(UseChannelsLast);
    predictor.destination.channels_last = true;
  });
  tuned.portable = tuner.best();
  tuner.TryOnGraph("sparse YOLO head", fusion::FuseYoloHead);
  tuner.TryOnGraph("fused convolutions", fusion::FuseConvolutions);
  tuned.cpu = tuner.best();
  tuned.notes = tuner.Notes();
  return tuned;
}

BatchLimit FindBatchLimit(const Predictor& predictor, int wanted) {
  const int most = predictor.family->most_inputs;
  if (most == 1) return {1, "It takes one picture at a time."};
  if (wanted == 1) return {1, "No batch is asked for; --max-batch or max_batch asks for one."};

  const int size = most > 0 ? std::min(most, wanted) : wanted;
  std::optional<std::string> problem;
  try {
    problem = BatchProblem(predictor, size);
  } catch (const std::exception& error) {
    problem = "a batch fails with " + ClassifyFault(error).reason;
  }
  if (problem) return {1, fmt::format("It is not batched: {}.", *problem)};
  return {size, fmt::format("Batches of up to {} give each picture its own results.", size)};
}

}  // namespace boxserve
