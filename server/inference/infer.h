#pragma once

#include <functional>
#include <variant>

#include "server/inference/names.h"
#include "server/pipeline.h"

namespace boxserve::inference {

// The reply, or the outcome of the first image that failed.
using InferResult = std::variant<pb::ModelInferResponse, Outcome>;

// Runs each image of the batch as a request of its own, and gathers their results. Calls `done` as
// Pipeline::Detect does.
void Infer(pb::ModelInferRequest message, Pipeline& pipeline, const Call& call,
           std::function<void(InferResult)> done);

}  // namespace boxserve::inference
