#pragma once

#include "core/api/precision.h"
#include "core/network/torch_fwd.h"

// Changes to an inlined graph, made in place. fuse.h has those for the CPU's fused kernels.
namespace boxserve {

// Undoes what tracing baked in: every device becomes the CPU, fp16 or bf16 constants and casts
// become fp32, and copies neither pin memory nor return early. Returns what it found.
struct BakedIn {
  bool gpu = false;
  bool half = false;
};
BakedIn RetargetToCpuFp32(GraphPtr& graph);

// Gives each run its own copy of every tensor constant that the graph changes in place.
void CopyWrittenConstants(GraphPtr& graph);

// Moves tensor constants, which Module::to leaves behind, and device constants to `device`.
void MoveConstants(GraphPtr& graph, const c10::Device& device);

// Whether a device is baked into the graph.
bool NamesDevice(GraphPtr& graph);

// Stores convolution weights channels-last or channels-first, which their outputs then follow.
void SetLayout(GraphPtr& graph, bool channels_last);

// Has a GPU run the network's layers in `precision`, whatever was baked in. The layers that give
// boxes and scores, box arithmetic, normalisation and everything after RoIAlign keep strict fp32.
void SetPrecision(GraphPtr& graph, Precision precision);

// Replaces fused attention with matrix products and a softmax, which need no special kernel.
void UsePlainAttention(GraphPtr& graph);

// A graph that ends in thresholds may return nothing, and two nothings always agree. This marks
// the last dense tensors before them, so that RunContext::taps can collect those instead.
void TapDenseOutputs(GraphPtr& graph);

}  // namespace boxserve
