#pragma once

#include "core/formats/onnx/model.h"

namespace boxserve::onnx {

// Replaces QLinearConv, com.microsoft.QLinearAdd and their like by what defines them: the float
// operator, between DequantizeLinear and QuantizeLinear.
void ExpandQuantisedOperators(Graph& graph);

}  // namespace boxserve::onnx
