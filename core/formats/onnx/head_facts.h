#pragma once

#include "core/formats/onnx/model.h"
#include "core/formats/source.h"

namespace boxserve::onnx {

// Adds what an ordered graph shows of its head: the names of its weights, whether it predicts
// angles, and the thresholds of NMS that is written as a matrix. Call it after lowering, which
// takes such a matrix's comparison for a score's.
void ReadHeadFacts(const Graph& graph, GraphFacts& facts);

}  // namespace boxserve::onnx
