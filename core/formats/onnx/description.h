#pragma once

#include "core/formats/onnx/model.h"
#include "core/formats/source.h"

// What an ONNX file says of itself, in the terms that families go by.
namespace boxserve::onnx {

Signature SignatureOf(const Graph& graph);

// Throws FAILED_PRECONDITION or BadGraph.
Metadata MetadataOf(const Model& model);

}  // namespace boxserve::onnx
