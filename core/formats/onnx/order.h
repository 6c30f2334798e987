#pragma once

#include "core/formats/onnx/model.h"

namespace boxserve::onnx {

// Drops the nodes that no output needs, and puts the others in an order in which they can run, in
// branches too. Throws BadGraph for a cycle, or a name that is defined twice.
void OrderNodes(Graph& graph);

}  // namespace boxserve::onnx
