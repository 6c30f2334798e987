#pragma once

#include <vector>

#include "core/api/precision.h"
#include "core/network/torch_fwd.h"

// Changes to an inlined TorchScript graph, made in place.
namespace boxserve {

// Undoes what tracing baked in: every device becomes the CPU, and fp16 or bf16 constants and casts
// become fp32. Returns what it found.
struct BakedIn {
  bool gpu = false;
  bool half = false;
};
BakedIn RetargetToCpuFp32(GraphPtr& graph);

// Moves tensor constants, which Module::to leaves behind, and device constants to `device`.
void MoveConstants(GraphPtr& graph, const c10::Device& device);

// Whether a device is baked into the graph.
bool NamesDevice(GraphPtr& graph);

// Stores convolution weights channels-last, which their outputs then follow.
void UseChannelsLast(GraphPtr& graph);

// Runs convolutions, matrix products and attention in `precision`. Results stay narrow only
// between such layers, so box arithmetic, normalisation and everything after RoIAlign keep fp32.
void LowerPrecision(GraphPtr& graph, Precision precision);

// Replaces fused attention with matrix products and a softmax, which need no special kernel.
void UsePlainAttention(GraphPtr& graph);

// A graph that ends in thresholds may return nothing, and two nothings always agree. This marks
// the last dense tensors before them, so that an Observation can collect those instead.
void MarkDenseOutputs(GraphPtr& graph);

// Collects copies of the marked tensors that its thread computes while it exists.
class Observation {
 public:
  explicit Observation(std::vector<at::Tensor>& into);
  Observation(const Observation&) = delete;
  Observation& operator=(const Observation&) = delete;
  ~Observation();
};

}  // namespace boxserve
