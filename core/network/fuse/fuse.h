#pragma once

#include "core/network/fuse/layer_packer.h"
#include "core/network/torch_fwd.h"

// Rewrites of a frozen fp32 graph for the CPU. Each returns whether it changed anything. The graph
// that results may be run by several threads at once, and uses as many as at::parallel_for would.
// None knows the shapes that will come, so the caller must check the result by value.
namespace boxserve::fusion {

// Replaces the head of a YOLO from v8 on with one operator, which heeds RunContext::score_floor. It
// goes first, since it looks for the convolutions that a later one removes. `picked_rows` is how
// many anchors an end-to-end graph goes on to pick, and 0 for a graph that returns them all.
bool FuseYoloHead(const GraphPtr& graph, LayerPacker& packer, int picked_rows);

// Replaces attention that has no mask, as one operator or spelled out, with our own kernel.
bool FuseAttention(const GraphPtr& graph);

// Replaces each run of convolutions, activations, sums, concatenations, splits, pooling, upsampling
// and fused attention among pixels with one operator that runs a Program.
bool FuseConvolutions(const GraphPtr& graph, LayerPacker& packer);

// Runs each product with constant weights as a 1 x 1 convolution, with the activation after it.
bool FuseLinearLayers(const GraphPtr& graph, LayerPacker& packer);

}  // namespace boxserve::fusion
