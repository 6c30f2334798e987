#include "server/cli/detector.h"

#include "core/api/file_formats.h"
#include "core/base/text.h"
#include "core/serving/torch_runtime.h"
#include "server/pipeline.h"

namespace boxserve::cli {
namespace {

class InProcess : public Detector {
 public:
  InProcess(const EngineOptions& options, std::chrono::milliseconds timeout)
      : engine_(options, MakeTorchRuntime(options.device, observer_), observer_),
        timeout_(timeout) {
    engine_.Start();
  }

  v1::Model GetModel(const std::string& name) override { return ToProto(engine_.GetModel(name)); }

  void Detect(std::shared_ptr<const v1::DetectRequest> request,
              std::function<void(Reply)> done) override {
    Call call;
    if (timeout_.count() > 0) call.deadline = Clock::now() + timeout_;
    Submit(engine_, FromProto(*request), call,
           [done = std::move(done)](const Outcome& outcome) { done(ToProto(outcome)); });
  }

 private:
  Observer observer_;
  Engine engine_;
  std::chrono::milliseconds timeout_;
};

// A served name has no extension, so a file that happens to share one is not taken for it.
bool NamesFile(const std::filesystem::path& model) {
  const std::filesystem::path extension = model.extension();
  return extension == ".torchscript" || extension == ".ts" || extension == ".pt" ||
         IsOnnxFile(model);
}

}  // namespace

std::unique_ptr<Detector> Detector::Open(const Target& target, const Query& query) {
  EngineOptions engine = target.engine;
  engine.poll_interval = {};
  std::string model = ValidUtf8(query.model);
  if (!target.server && NamesFile(query.model)) {
    engine.models = query.model;
    model.clear();
  }
  engine.only_model = model;

  std::unique_ptr<Detector> detector;
  if (target.server || engine.models.empty()) {
    detector = ConnectToServer(target);
  } else {
    detector = std::make_unique<InProcess>(engine, target.timeout);
  }
  const v1::Model found = detector->GetModel(model);
  if (found.state() != v1::MODEL_STATE_READY) {
    throw Error(Code::kFailedPrecondition, "Model {} is not ready: {}", Quoted(found.name()),
                found.error().empty() ? "it is still loading." : found.error());
  }

  v1::DetectRequest& blank = detector->blank_;
  blank.set_model(model);
  if (query.min_score) blank.set_min_score(*query.min_score);
  if (query.nms_iou) blank.set_nms_iou(*query.nms_iou);
  if (query.max_detections) blank.set_max_detections(*query.max_detections);
  for (const std::string& label : query.labels) blank.add_labels(ValidUtf8(label));
  blank.set_with_masks(query.with_masks);
  if (query.tiling || query.tile_size > 0) blank.mutable_tiling()->set_tile_size(query.tile_size);
  return detector;
}

std::shared_ptr<const v1::DetectRequest> Detector::RequestFor(std::string image) const {
  auto request = std::make_shared<v1::DetectRequest>(blank_);
  request->set_encoded_image(std::move(image));
  return request;
}

std::future<Reply> Send(Detector& detector, std::shared_ptr<const v1::DetectRequest> request) {
  const auto promise = std::make_shared<std::promise<Reply>>();
  std::future<Reply> reply = promise->get_future();
  detector.Detect(std::move(request),
                  [promise](Reply done) { promise->set_value(std::move(done)); });
  return reply;
}

}  // namespace boxserve::cli
