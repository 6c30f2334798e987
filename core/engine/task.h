#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "core/api/request.h"
#include "core/runtime/runtime.h"
#include "core/scheduling/admission.h"
#include "core/tiling/merge.h"

namespace boxserve {

// An accepted request. It runs as one pass over the whole picture, and one over each tile.
struct Task {
  // Written by whichever thread holds the pass, and read once `unfinished` has reached zero.
  struct PassResult {
    WindowResult found;
    Execution execution;
    Clock::time_point started;
    std::optional<Error> error;
  };

  // The response, or the first pass's error.
  std::variant<Response, Error> Conclude();

  Request request;
  std::function<void(Outcome)> done;
  std::shared_ptr<Model> model;
  DetectParams params;
  Admission::Claim claim;
  Clock::time_point arrived;
  Clock::duration decode_time{};
  std::vector<PassResult> passes;  // The whole picture's first.
  std::atomic<size_t> unfinished = 0;
};

struct Pass : Job {
  Task::PassResult& result() const { return task->passes[index]; }

  std::shared_ptr<Task> task;
  size_t index = 0;
  Input input;
};

// Decodes the task's picture, and prepares its passes for the queue. Throws Error.
Jobs PreparePasses(const std::shared_ptr<Task>& task, int max_tiles);

}  // namespace boxserve
