#pragma once

#include "core/formats/onnx/model.h"
#include "core/formats/source.h"

namespace boxserve::onnx {

// Writes an ordered graph of known operators as one of LibTorch's, which takes a module and then a
// tensor for each input, and gives a tensor or a tuple of them. Whatever depends on no input is
// worked out now. Fills in `facts`. Throws BadGraph or FaultError.
GraphPtr Lower(const Graph& graph, const RunContext& context, GraphFacts& facts);

}  // namespace boxserve::onnx
