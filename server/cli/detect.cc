#include <unistd.h>

#include <cstdio>
#include <deque>
#include <future>
#include <numbers>
#include <thread>

#include "core/base/text.h"
#include "server/cli/commands.h"
#include "server/cli/detector.h"
#include "server/cli/draw.h"
#include "server/cli/image_files.h"
#include "server/cli/json.h"
#include "server/cli/label_files.h"
#include "server/cli/progress_bar.h"
#include "server/cli/table.h"
#include "server/files.h"

namespace boxserve::cli {
namespace {

// Enough that reading and decoding overlap with the network's work.
constexpr size_t kImagesInFlight = 4;
constexpr int kMostOverloadRetries = 100;

Reply Failure(const Error& error) { return ToProto(Outcome{.result = error}); }

// One image on its way through the detector.
class Job {
 public:
  Job(const ImageFile& file, Detector& detector) : file_(file), detector_(detector) {
    try {
      if (!file.problem.empty()) throw Error(Code::kInvalidArgument, "{}", file.problem);
      request_ = detector.RequestFor(ReadFile(file.path));
      pending_ = Send(detector_, request_);
    } catch (const Error& error) {
      reply_ = Failure(error);
    }
  }

  ~Job() {
    if (pending_.valid()) pending_.wait();
  }

  const Reply& Wait() {
    for (int retries = 0; pending_.valid(); ++retries) {
      reply_ = pending_.get();
      if (reply_.status().retry_after_ms() <= 0 || retries == kMostOverloadRetries) break;
      std::this_thread::sleep_for(std::chrono::milliseconds(reply_.status().retry_after_ms()));
      pending_ = Send(detector_, request_);
    }
    return reply_;
  }

  const ImageFile& file() const { return file_; }
  std::string_view bytes() const { return request_->encoded_image(); }

 private:
  const ImageFile& file_;
  Detector& detector_;
  std::shared_ptr<const v1::DetectRequest> request_;
  std::future<Reply> pending_;
  Reply reply_;
};

std::string DetectionTable(const v1::DetectResponse& response) {
  const bool oriented = response.detections(0).has_oriented_box();
  Rows rows = {{"label", "score", "x1", "y1", "x2", "y2"}};
  if (oriented) rows = {{"label", "score", "center_x", "center_y", "width", "height", "degrees"}};
  for (const v1::Detection& detection : response.detections()) {
    const v1::Box& box = detection.box();
    const v1::OrientedBox& turned = detection.oriented_box();
    const std::vector<double> numbers =
        oriented ? std::vector<double>{turned.center_x(), turned.center_y(), turned.width(),
                                       turned.height(), turned.angle() * 180 / std::numbers::pi}
                 : std::vector<double>{box.x1(), box.y1(), box.x2(), box.y2()};
    rows.push_back({detection.label(), fmt::format("{:.3f}", detection.score())});
    for (const double number : numbers) rows.back().push_back(fmt::format("{:.1f}", number));
  }
  return Table(rows, "lrrrrrr");
}

std::string AsTable(const std::string& file, const v1::DetectResponse& response,
                    const std::string& drawn) {
  const v1::Execution& execution = response.execution();
  const int count = response.detections_size();
  std::string text = Printable(fmt::format("{} ({}x{}): {} detection{} by {} on {} in {:.0f} ms",
                                           file, response.image_width(), response.image_height(),
                                           count, count == 1 ? "" : "s", response.model(),
                                           execution.device(), execution.times().total_ms()));
  text += '\n';
  if (count > 0) text += DetectionTable(response);
  if (response.truncated()) text += Table({{"A limit cut this list; see --max-detections."}});
  for (const v1::Fallback& step : execution.fallbacks()) {
    text +=
        Table({{fmt::format("fallback on {}: {} {}", step.device(), step.kind(), step.subject()),
                step.reason()}});
  }
  if (!drawn.empty()) text += Table({{"wrote " + drawn}});
  return text;
}

void Complain(const std::string& file, std::string_view message) {
  fmt::print(stderr, "boxserve detect: {}: {}\n", Printable(file), Printable(message));
}

// Prints, draws and files one image's result. False if any of that failed. `labels` may be null.
bool Report(Job& job, const DetectOptions& options, OutputNames& names, LabelFiles* labels,
            const ProgressBar& bar) {
  const Reply& reply = job.Wait();
  const std::string file = job.file().path;
  bar.Hide();
  if (reply.has_status()) {
    Complain(file, reply.status().message());
    if (options.json) PrintJsonLine({{"status", JsonOf(reply.status())}, {"file", file}});
    return false;
  }

  std::string drawn;
  bool written = false;
  try {
    if (labels != nullptr) labels->Add(job.file(), reply.response());
    if (!options.draw.empty()) {
      const std::filesystem::path output = names.Take(job.file());
      Draw(job.bytes(), reply.response(), output);
      drawn = output;
    }
    written = true;
  } catch (const std::exception& error) {
    Complain(file, error.what());
  }
  if (options.json) {
    Json line = JsonOf(reply.response());
    line["file"] = file;
    line["drawn"] = drawn;
    PrintJsonLine(line);
  } else {
    fmt::print("{}", AsTable(file, reply.response(), drawn));
  }
  return written;
}

}  // namespace

int Detect(const DetectOptions& options) {
  if ((options.format == LabelFormat::kNone) != options.out.empty()) {
    throw Error(Code::kInvalidArgument,
                "--format and --out go together, as in --format yolo --out DIR.");
  }
  const std::vector<ImageFile> files = FindImages(options.query.images, options.draw);
  OutputNames names(options.draw, files);
  const std::unique_ptr<Detector> detector = Detector::Open(options.target, options.query);
  std::unique_ptr<LabelFiles> labels;
  if (!options.out.empty()) {
    const v1::Model model = detector->LoadedModel();
    if (model.has_masks()) detector->AskForMasks();
    labels = LabelFiles::Create(options.format, options.out, model);
  }

  const ProgressBar bar(files.size());
  std::deque<Job> jobs;
  size_t failures = 0;
  for (size_t done = 0; done < files.size(); ++done) {
    bar.Show(done);
    while (jobs.size() < kImagesInFlight && done + jobs.size() < files.size()) {
      jobs.emplace_back(files[done + jobs.size()], *detector);
    }
    if (!Report(jobs.front(), options, names, labels.get(), bar)) ++failures;
    jobs.pop_front();
    if (std::fflush(stdout) != 0) throw Error(Code::kInternal, "Cannot write to standard output.");
  }
  bar.Hide();
  if (labels && failures < files.size()) labels->Finish();
  if (failures > 0 && files.size() > 1) {
    fmt::print(stderr, "boxserve detect: {} of {} failed.\n", failures, files.size());
  }
  return failures == 0 ? 0 : 1;
}

}  // namespace boxserve::cli
