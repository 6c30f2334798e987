#include "core/engine/task.h"

#include <algorithm>

#include "core/api/params.h"
#include "core/image/decode.h"

namespace boxserve {
namespace {

// Each pass adds its share of its batch, so that passes which ran together count once.
Execution Combine(const std::vector<Task::PassResult>& passes) {
  Execution all = {.device = passes[0].execution.device,
                   .precision = passes[0].execution.precision,
                   .tile_count = static_cast<int>(passes.size()) - 1};
  for (const Task::PassResult& pass : passes) {
    const Execution& one = pass.execution;
    all.batch_size = std::max(all.batch_size, one.batch_size);
    for (const Fallback& step : one.fallbacks) AddStep(all.fallbacks, step);
    all.times.preprocess += one.times.preprocess / one.batch_size;
    all.times.inference += one.times.inference / one.batch_size;
    all.times.postprocess += one.times.postprocess / one.batch_size;
  }
  return all;
}

}  // namespace

Jobs PreparePasses(const std::shared_ptr<Task>& task, int max_tiles) {
  const Request& request = task->request;
  // Tiles are there to see every pixel.
  const auto [picture, size] =
      DecodeReduced(request.image, request.tiling ? 0 : task->model->spec().reduce_jpeg_to);
  std::vector<Window> windows;
  if (request.tiling) {
    windows = PlanTiles(picture.size, *request.tiling, task->model->spec().native_side, max_tiles);
  }
  windows.insert(windows.begin(), {.size = size});

  Jobs jobs;
  for (const Window& window : windows) {
    auto pass = std::make_unique<Pass>();
    pass->task = task;
    pass->index = jobs.size();
    pass->input = task->model->Prepare(jobs.empty() ? picture : Crop(picture, window));
    pass->input.original = window.size;
    pass->input.params = task->params;
    pass->target = task->model.get();
    pass->shape = uint64_t{1} * pass->input.shape.width << 32 | pass->input.shape.height;
    pass->deadline = request.deadline;
    pass->cancelled = request.cancelled;
    jobs.push_back(std::move(pass));
    task->passes.push_back({.found = {.window = window}});
  }
  task->unfinished = jobs.size();
  return jobs;
}

std::variant<Response, Error> Task::Conclude() {
  for (const PassResult& pass : passes) {
    if (pass.error) return *pass.error;
  }
  Response response = {.image_size = passes[0].found.window.size};
  if (passes.size() == 1) {
    response.detections = std::move(passes[0].found.detections);
    response.execution = std::move(passes[0].execution);
  } else {
    const auto merging = Clock::now();
    std::vector<WindowResult> results;
    results.reserve(passes.size());
    for (PassResult& pass : passes) results.push_back(std::move(pass.found));
    response.detections =
        MergeWindows(std::move(results), response.image_size, params.max_detections);
    response.execution = Combine(passes);
    response.execution.times.postprocess += Clock::now() - merging;
  }
  for (Detection& detection : response.detections) {
    detection.label = LabelOf(detection.class_id, model->spec());
  }

  StageTimes& times = response.execution.times;
  const auto started = std::ranges::min_element(passes, {}, &PassResult::started)->started;
  times.decode = decode_time;
  times.queue = started - arrived - decode_time;
  times.total = Clock::now() - arrived;
  return response;
}

}  // namespace boxserve
