#include "core/engine/task.h"

#include <algorithm>

#include "core/api/params.h"
#include "core/base/text.h"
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

// A pass that was called off says less than the one that was the reason.
const Error* FirstError(const std::vector<Task::PassResult>& passes) {
  const Error* first = nullptr;
  for (const Task::PassResult& pass : passes) {
    if (pass.error && (first == nullptr || first->code() == Code::kCancelled)) first = &*pass.error;
  }
  return first;
}

std::vector<Window> TilesOf(const Task& task, Size image, int max_tiles) {
  if (!task.request.tiling) return {};
  const int side = task.request.input_size.value_or(task.served->model->spec().native_side);
  return PlanTiles(image, *task.request.tiling, side, max_tiles);
}

}  // namespace

Error CurrentError() {
  try {
    throw;
  } catch (const Error& error) {
    return error;
  } catch (const std::bad_alloc&) {
    return {Code::kResourceExhausted,
            "The server ran out of memory. Send a smaller image, or lower --max-pixels-in-flight."};
  } catch (const std::exception& error) {
    return {Code::kInternal, "{}", ValidUtf8(error.what())};
  }
}

std::optional<Error> ReasonToShed(const Request& request) {
  if (request.cancelled && *request.cancelled) {
    return Error(Code::kCancelled, "The request was cancelled before it ran.");
  }
  if (Clock::now() < request.deadline) return std::nullopt;
  return Error(Code::kDeadlineExceeded,
               "The deadline passed before the request could run. Allow longer, or add capacity.");
}

Admission::Claim ClaimWithPasses(const Task& task, int max_tiles) {
  const Model& model = *task.served->model;
  const auto pixels_of = [&](Size size) {
    return std::max(size.pixels(), model.NetworkSize(size, task.params).pixels());
  };
  Admission::Claim claim = task.claim;
  claim.pixels = pixels_of(task.stored_size);
  for (const Window& tile : TilesOf(task, task.stored_size, max_tiles)) {
    ++claim.passes;
    claim.pixels += pixels_of(tile.size);
  }
  return claim;
}

Jobs PreparePasses(const std::shared_ptr<Task>& task, int max_tiles, bool core_to_spare) {
  const Request& request = task->request;
  const Model& model = *task->served->model;
  // Tiles are there to see every pixel, and the reduction was chosen for the model's own size.
  const bool in_full = request.tiling || request.input_size;
  const auto [image, size] =
      DecodeReduced(request.image, in_full ? 0 : model.spec().reduce_jpeg_to, core_to_spare);
  std::vector<Window> windows = TilesOf(*task, image.size, max_tiles);
  windows.insert(windows.begin(), {.size = size});

  if (task->seen) task->frame = image;
  const DetectParams params =
      task->seen ? WithWeakDetections(task->params, request, model.spec()) : task->params;

  Jobs jobs;
  for (const Window& window : windows) {
    auto pass = std::make_unique<Pass>();
    pass->task = task;
    pass->index = jobs.size();
    pass->input = model.Prepare(jobs.empty() ? image : Crop(image, window), task->params);
    pass->input.original = window.size;
    pass->input.params = params;
    pass->target = &model;
    pass->shape = uint64_t{1} * pass->input.shape.width << 32 | pass->input.shape.height;
    pass->deadline = request.deadline;
    pass->cancelled = request.cancelled;
    jobs.push_back(std::move(pass));
    task->passes.push_back({.window = window});
  }
  task->unfinished = jobs.size();
  return jobs;
}

std::variant<Response, Error> Task::Conclude() {
  if (const Error* error = FirstError(passes)) return *error;
  const ModelSpec& spec = served->model->spec();
  Response response = {.image_size = passes[0].window.size,
                       .model_digest = served->digest,
                       .default_max_detections = spec.max_detections,
                       .keypoint_count = spec.keypoint_count,
                       .has_oriented_boxes = spec.has_oriented_boxes,
                       .mask_prototypes = std::move(passes[0].found.mask_prototypes)};
  response.truncated =
      std::ranges::any_of(passes, [](const PassResult& pass) { return pass.found.truncated; });
  if (passes.size() == 1) {
    response.detections = std::move(passes[0].found.detections);
    response.execution = std::move(passes[0].execution);
  } else {
    const auto merging = Clock::now();
    std::vector<WindowResult> results;
    results.reserve(passes.size());
    for (PassResult& pass : passes) {
      results.push_back({pass.window, std::move(pass.found.detections)});
    }
    Merged merged = MergeWindows(std::move(results), response.image_size,
                                 MaxDetectionsOfReply(request, spec), params.agnostic_nms);
    response.detections = std::move(merged.detections);
    response.truncated = response.truncated || merged.truncated;
    response.execution = Combine(passes);
    response.execution.times.postprocess += Clock::now() - merging;
  }
  for (Detection& detection : response.detections) {
    detection.label = LabelOf(detection.class_id, spec);
  }
  if (seen) {
    *seen = Observe(frame, params, response);
    seen->least_start_score = LeastStartScore(spec);
    seen->reports_weak = !request.min_score;
  }

  StageTimes& times = response.execution.times;
  const auto started = std::ranges::min_element(passes, {}, &PassResult::started)->started;
  times.decode = decode_time;
  times.queue = started - arrived - decode_time;
  times.total = Clock::now() - arrived;
  return response;
}

}  // namespace boxserve
