#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "core/api/request.h"
#include "core/repository/served_model.h"
#include "core/scheduling/admission.h"
#include "core/tiling/merge.h"
#include "core/tracking/observation.h"

namespace boxserve {

// An accepted request. It runs as one pass over the whole image, and one over each tile.
struct Task {
  // Written by whichever thread holds the pass, and read once `unfinished` has reached zero.
  struct PassResult {
    Window window;
    Found found;
    Execution execution;
    Clock::time_point started;
    std::optional<Error> error;
  };

  // The response, or the error of the first pass that failed.
  std::variant<Response, Error> Conclude();

  Request request;
  std::function<void(Outcome)> done;
  std::shared_ptr<Observation> seen;          // Null unless it is a frame to be tracked,
  Image frame;                                // whose pixels are then kept to the end.
  std::shared_ptr<const ServedModel> served;  // Null while it waits for its model to load.
  DetectParams params;
  Size stored_size;  // Of its image, before any rotation.
  Admission::Claim claim;
  Clock::time_point arrived;
  Clock::duration decode_time{};
  std::vector<PassResult> passes;  // The whole image's first.
  std::atomic<size_t> unfinished = 0;
  std::atomic<bool> stalled = false;  // On one pass, so that the others need not run.
};

struct Pass : Job {
  Task::PassResult& result() const { return task->passes[index]; }

  std::shared_ptr<Task> task;
  size_t index = 0;
  Input input;
};

// The task's claim, with the passes that its model will make of the image. Throws Error.
Admission::Claim ClaimWithPasses(const Task& task, int max_tiles);

// Why the request should not run any more, if it should not.
std::optional<Error> ReasonToShed(const Request& request);

// The exception being handled, as a caller may see it.
Error CurrentError();

// Decodes the task's image, and prepares its passes for the queue. Throws Error.
Jobs PreparePasses(const std::shared_ptr<Task>& task, int max_tiles, bool core_to_spare);

}  // namespace boxserve
