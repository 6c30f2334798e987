#pragma once

#include "core/formats/source.h"

// Reads what families need to know off a TorchScript module and its inlined graph.
namespace boxserve {

Signature ReadSignature(const torch::jit::Module& module);
GraphFacts ReadFacts(const torch::jit::Module& module, const GraphPtr& graph);

// Whether it was traced in training mode, where dropout is random and batch norm mixes images.
bool TracedInTraining(const GraphPtr& graph);

}  // namespace boxserve
