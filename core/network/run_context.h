#pragma once

#include <stop_token>
#include <vector>

#include "core/network/torch_fwd.h"
#include "core/ops/placement.h"

namespace boxserve {

// Everything that one run of a network needs besides its arguments.
struct RunContext {
  // A sparse YOLO head may leave out the anchors that have no score above this, and pad with
  // anchors that score zero. The rest keep their order and values. Zero keeps every anchor.
  float score_floor = 0;

  ops::Placement* placement = nullptr;

  // If set, it collects copies of the tensors that TapDenseOutputs has marked.
  std::vector<at::Tensor>* taps = nullptr;

  // Ends the run, with a fault, at the next turn of any loop.
  std::stop_token stop;
};

}  // namespace boxserve
