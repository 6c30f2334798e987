#include "core/calibration/calibrate.h"

#include <algorithm>
#include <numeric>

#include "core/base/fault.h"
#include "core/base/text.h"
#include "core/calibration/sensitivity.h"
#include "core/devices/cpu_budget.h"
#include "core/network/exported_operators.h"
#include "core/network/memory_cap.h"
#include "core/repository/digest.h"
#include "core/repository/model_load.h"
#include "core/serving/cpu_threads.h"
#include "core/serving/tuning.h"
#include "core/settings/calibration_file.h"

namespace boxserve {
namespace {

constexpr size_t kHeldBackEvery = 4;
constexpr size_t kPhotosForSensitivity = 8;

Tuned LoadForCalibration(const std::filesystem::path& file) {
  const auto [name, files] = *ScanModels(file).begin();
  std::filesystem::path labels_file;
  const ModelConfig config = ReadModelConfig(name, files, labels_file);
  const std::unique_ptr<Source> source = OpenSource(file, {});
  return Tune(name, *source, RecogniseFamily(*source, config), {});
}

double Median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

class Calibrator {
 public:
  explicit Calibrator(const CalibrationJob& job)
      : job_(job), tuned_(LoadForCalibration(job.model)) {
    for (size_t i = 0; i < job.photo_count; ++i) {
      (i % kHeldBackEvery == kHeldBackEvery - 1 ? held_back_ : used_).push_back(i);
    }
  }

  Calibration Run(CalibrationReport& report) {
    std::vector<MeasuredLayer> layers = MeasureRanges();
    std::vector<double> harm = MeasureHarm(layers);
    NarrowTheWorst(layers, harm);
    Calibration calibration = WithoutSensitiveLayers(layers, harm);
    report = Compare(InInt8(calibration));
    InInt8Checked(calibration);
    return calibration;
  }

 private:
  // A photo, and the boxes that fp32 finds in it before NMS.
  struct Example {
    Input input;
    Detections expected;
  };

  Input InputOf(size_t photo, float min_score) const {
    const ModelSpec& spec = tuned_.cpu.family->spec;
    DetectParams params = ResolveParams({}, spec);
    params.min_score = std::max(min_score, spec.lowest_min_score);
    params.class_min_scores.clear();
    params.other_min_score = 0;
    Input input = tuned_.cpu.family->Prepare(job_.photo(photo), params);
    input.params = params;
    return input;
  }

  static Detections Detect(const Predictor& predictor, Input input, double* network_ms = nullptr) {
    StageTimes times;
    Detections found = predictor.Run(std::array{&input}, {}, times).front().detections;
    if (network_ms != nullptr) {
      *network_ms = std::chrono::duration<double, std::milli>(times.inference).count();
    }
    return found;
  }

  Predictor InInt8(Calibration calibration) {
    packer_.UseInt8For(std::move(calibration));
    return Fused(tuned_.portable, tuned_.fusions, packer_);
  }

  // What the server will do. On a CPU that gains nothing, the file is still of use to others.
  void InInt8Checked(const Calibration& calibration) const {
    try {
      boxserve::InInt8(tuned_, calibration, {});
    } catch (const FaultError& error) {
      if (error.fault().kind == FaultKind::kNoPrecision) return;
      RefuseModel(
          "This model cannot be served in int8: {}. Calibrate on more varied photos, or keep fp32.",
          error.what());
    }
  }

  // Keeps the photos with the most boxes, which tell the most about a layer.
  void Consider(Input input, Detections found) {
    std::erase_if(found,
                  [](const Detection& one) { return one.score <= BoxAgreement::kLeastScore; });
    if (found.empty()) return;
    examples_.push_back({std::move(input), std::move(found)});
    std::ranges::stable_sort(examples_, std::greater(),
                             [](const Example& one) { return one.expected.size(); });
    if (examples_.size() > kPhotosForSensitivity) examples_.pop_back();
  }

  std::vector<MeasuredLayer> MeasureRanges() {
    RangeRecorder recorder;
    Predictor watched = tuned_.portable;
    watched.network = watched.network->Rewritten([&](GraphPtr& graph) {
      fusion::ReportLayerInputs(graph, [&](const auto& sighting) { recorder.Add(sighting); });
    });
    for (size_t i = 0; i < used_.size(); ++i) {
      job_.on_progress("ranges", i, used_.size());
      // NMS would turn a small change in two scores into another box.
      Input input = InputOf(used_[i], BoxAgreement::kLeastScore / 2);
      if (tuned_.cpu.family->spec.nms_iou) input.params.nms_iou = 1;
      Consider(input, Detect(watched, input));
    }
    if (examples_.empty()) {
      throw Error(
          Code::kInvalidArgument,
          "The model finds nothing that scores over {} in these photos, so they do not show "
          "what its layers hold when it does. Use photos like those that it will serve.",
          BoxAgreement::kLeastScore);
    }
    std::vector<MeasuredLayer> layers = recorder.Layers();
    if (layers.empty() || tuned_.fusions.empty()) {
      RefuseModel(
          "None of this model's layers runs on boxserve's kernels, so none can run in int8.");
    }
    return layers;
  }

  double HarmOf(const CalibratedLayer& layer) {
    const Predictor rounded = InInt8({layer});
    double sum = 0;
    for (const Example& example : examples_) {
      sum += Displacement(example.expected, Detect(rounded, example.input));
    }
    return sum;
  }

  std::vector<double> MeasureHarm(const std::vector<MeasuredLayer>& layers) {
    std::vector<double> harm;
    for (const MeasuredLayer& layer : layers) {
      job_.on_progress("layers", harm.size(), layers.size());
      harm.push_back(HarmOf(layer.calibrated));
    }
    return harm;
  }

  // The first layers see rare, tall peaks at sharp edges, and do better to cut them off. The photos
  // cannot show what narrowing costs on others, so it has to gain clearly.
  void NarrowTheWorst(std::vector<MeasuredLayer>& layers, std::vector<double>& harm) {
    const double worst =
        2 * std::reduce(harm.begin(), harm.end()) / static_cast<double>(harm.size());
    const size_t early = layers.size() / 4;
    for (size_t i = 0; i < early; ++i) {
      job_.on_progress("peaks", i, early);
      if (harm[i] <= worst) continue;
      const CalibratedLayer whole = layers[i].calibrated;
      for (const float share : {0.7F, 0.5F, 0.35F}) {
        CalibratedLayer narrowed = Narrowed(whole, share);
        const double less = HarmOf(narrowed);
        if (less > 0.8 * harm[i]) continue;
        harm[i] = less;
        layers[i].calibrated = std::move(narrowed);
      }
    }
  }

  CalibrationReport Compare(const Predictor& int8) const {
    CalibrationReport report = {.photos_used = used_.size(),
                                .photos_held_back = held_back_.size(),
                                .layers = packer_.counts().layers,
                                .int8_layers = packer_.counts().in_int8,
                                .has_vnni = conv::Convolution::HasVnni()};
    std::vector<double> fp32_ms;
    std::vector<double> int8_ms;
    for (size_t i = 0; i < held_back_.size(); ++i) {
      job_.on_progress("checking", i, held_back_.size());
      const Input input = InputOf(held_back_[i], 0.25F);
      // Each runs twice, since the other has just taken its place in the caches.
      const Detections expected = Detect(tuned_.cpu, input);
      Detect(tuned_.cpu, input, &fp32_ms.emplace_back());
      report.agreement.Add(expected, Detect(int8, input));
      Detect(int8, input, &int8_ms.emplace_back());
    }
    report.fp32_ms = Median(fp32_ms);
    report.int8_ms = Median(int8_ms);
    return report;
  }

  const CalibrationJob& job_;
  const Tuned tuned_;
  fusion::LayerPacker packer_;
  std::vector<size_t> used_;
  std::vector<size_t> held_back_;
  std::vector<Example> examples_;
};

}  // namespace

CalibrationReport Calibrate(const CalibrationJob& job) {
  if (!std::filesystem::is_regular_file(job.model)) {
    throw Error(Code::kNotFound, "There is no file {}. Give a model's file, and then the photos.",
                Quoted(job.model.native()));
  }
  if (job.photo_count < CalibrationJob::kFewestPhotos) {
    throw Error(Code::kInvalidArgument,
                "Calibration needs at least {} photos, and has {}. Give it a few dozen like those "
                "that the model will serve.",
                CalibrationJob::kFewestPhotos, job.photo_count);
  }
  MemoryCap::Install();
  RegisterExportedOperators();
  UseCores(AvailableCores());
  const std::string digest = ModelDigest(job.model, WeightFilesOf(job.model), {});
  CalibrationReport report;
  const Calibration calibration = Calibrator(job).Run(report);
  WriteCalibration(job.model, digest, calibration);
  report.file = CalibrationFileOf(job.model);
  return report;
}

}  // namespace boxserve
