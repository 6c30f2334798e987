#pragma once

#include "core/formats/onnx/model.h"

namespace boxserve::onnx {

// Writes each of ONNX Runtime's quantised operators as a float one between DequantizeLinear and
// QuantizeLinear, and then takes out the rounding of activations. The weights keep theirs.
//
// Rounding turns the last bit of a sum into a whole step, so no two devices would agree by value;
// and a scale that is measured on the batch would let one image change another's boxes.
//
// Returns whether the model was quantised. Nodes that nothing needs any more stay in the graph.
bool UndoQuantisation(Model& model);

}  // namespace boxserve::onnx
