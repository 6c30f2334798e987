#pragma once

#include <span>
#include <string>
#include <vector>

#include "server/inference/names.h"

namespace boxserve::inference {

// The names of the outputs that a request asks for, or none for the usual ones. Throws
// INVALID_ARGUMENT for one that no model has, or that is named twice.
std::vector<std::string> WantedOutputs(const pb::ModelInferRequest& request);

struct OutputChoice {
  std::vector<std::string> wanted;
  bool letterboxed = false;
  bool with_masks = false;
};

// Adds tensors with a list for each response, which are padded to one length with zeros. Throws
// INVALID_ARGUMENT for an output that this model or this input does not give.
void AddOutputs(std::span<const Response> responses, const OutputChoice& choice,
                pb::ModelInferResponse& message);

// Lists every output that the model can give.
void DescribeOutputs(const ModelSpec& spec, pb::ModelMetadataResponse& metadata);

}  // namespace boxserve::inference
