#pragma once

#include <vector>

#include "server/inference/names.h"
#include "server/owned_request.h"

namespace boxserve::inference {

// A request for each image of the message's one input, with its parameters as options. They take
// the tensor's bytes out of `message`. Its shape, type and length are checked first, and nothing is
// allocated by what they claim. Throws Error.
std::vector<OwnedRequest> TakeRequests(pb::ModelInferRequest& message, const std::string& model,
                                       int most_images);

// The elements of a BYTES tensor, each of which follows its length. Throws INVALID_ARGUMENT unless
// there are `count`.
std::vector<std::string_view> SplitBytes(std::string_view tensor, int64_t count);

}  // namespace boxserve::inference
