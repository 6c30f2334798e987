#include "core/calibration/calibrate.h"

#include <optional>

#include "core/base/error.h"
#include "core/base/text.h"
#include "core/image/decode.h"
#include "server/cli/commands.h"
#include "server/cli/image_files.h"
#include "server/cli/progress_bar.h"
#include "server/files.h"

namespace boxserve::cli {
namespace {

constexpr size_t kMostCalibrationPhotos = 200;

Image DecodePhoto(const std::filesystem::path& path) {
  const std::string bytes = ReadFile(path);
  const ImageSource source = EncodedImage{bytes};
  if (const int64_t most = EngineOptions().limits.max_pixels; ProbeImage(source).pixels() > most) {
    throw Error(Code::kResourceExhausted, "It has over {} pixels.", most);
  }
  return DecodeImage(source);
}

// Of a large folder it takes some from all over, and it leaves out what does not decode.
std::vector<std::filesystem::path> ReadablePhotos(const CalibrateOptions& options) {
  const std::vector<ImageFile> files = FindImages(options.photos);
  const size_t count = std::min(files.size(), kMostCalibrationPhotos);
  const ProgressBar progress(count, "photos ");
  std::vector<std::filesystem::path> readable;
  for (size_t i = 0; i < count; ++i) {
    progress.Show(i);
    const ImageFile& file = files[i * files.size() / count];
    try {
      if (!file.problem.empty()) throw Error(Code::kInvalidArgument, "{}", file.problem);
      DecodePhoto(file.path);
      readable.push_back(file.path);
    } catch (const Error& error) {
      progress.Hide();
      fmt::print(stderr, "Leaving out {}: {}\n", Printable(file.path.native()), error.what());
    }
  }
  return readable;
}

void PrintCalibration(const CalibrationReport& report, const std::filesystem::path& model) {
  fmt::print(
      "Calibrated on {} photos. {} of {} layers run in int8 on this CPU, which has {}VNNI.\n",
      report.photos_used, report.int8_layers, report.layers, report.has_vnni ? "" : "no ");
  fmt::print("On the {} photos that were held back:\n", report.photos_held_back);
  const BoxAgreement& agreement = report.agreement;
  if (agreement.boxes == 0) {
    fmt::print("  fp32 finds no box to compare. Calibrate again with more photos.\n");
  } else {
    fmt::print("  int8 keeps {} of fp32's {} boxes ({:.1f}%), of those over {} at IoU {}.\n",
               agreement.kept, agreement.boxes, 100.0 * agreement.kept / agreement.boxes,
               BoxAgreement::kLeastScore, BoxAgreement::kLeastIou);
  }
  fmt::print("  The network takes {:.1f} ms, against {:.1f} ms in fp32: {:.2f}x as fast.\n",
             report.int8_ms, report.fp32_ms, report.fp32_ms / report.int8_ms);
  fmt::print("Wrote {}. To use it, put `precision: int8` in {}.yaml.\n",
             Printable(report.file.native()), Printable(model.stem().native()));
}

}  // namespace

int CalibrateModel(const CalibrateOptions& options) {
  const std::vector<std::filesystem::path> photos = ReadablePhotos(options);
  std::optional<ProgressBar> progress;
  const auto show = [&](std::string_view stage, size_t done, size_t total) {
    if (done == 0) progress.emplace(total, fmt::format("{} ", stage));
    progress->Show(done);
  };
  const CalibrationReport report =
      Calibrate({options.model, photos.size(),
                 [&](size_t index) { return DecodePhoto(photos[index]); }, show});
  progress.reset();
  PrintCalibration(report, options.model);
  return 0;
}

}  // namespace boxserve::cli
