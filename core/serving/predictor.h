#pragma once

#include <array>
#include <memory>
#include <vector>

#include "core/api/request.h"
#include "core/families/family.h"

namespace boxserve {

// A family's two ends around one network on one device. Thread-safe. What LibTorch throws escapes.
struct Predictor {
  // A batch takes three stages, since a GPU gives each to another thread. Each fills in its time.
  std::vector<c10::IValue> Feed(Inputs inputs, int padded_size, const RunContext& context,
                                StageTimes& times) const;
  std::vector<Reading> Compute(std::vector<c10::IValue> arguments, Inputs inputs,
                               RunContext context, StageTimes& times) const;
  static std::vector<Found> Finish(std::vector<Reading> readings, StageTimes& times);

  // All three, with no padding.
  std::vector<Found> Run(Inputs inputs, const RunContext& context, StageTimes& times) const;

  // Runs the inputs from end to end, which also warms everything that a request needs.
  std::vector<Sample> Samples(Inputs inputs, RunContext context) const;
  Sample SampleOf(Input input, const RunContext& context) const;

  // A probe image with the model's default options.
  Input Probe(unsigned seed, Size size = kProbeSize) const;

  std::shared_ptr<const Family> family;
  std::shared_ptr<const Network> network;
  Accelerator* accelerator = nullptr;  // Null for the CPU.
  bool channels_last = false;
  bool has_sparse_head = false;
};

// A batch of `count` that takes two probes in turn.
std::vector<Input*> Alternating(std::array<Input, 2>& probes, int count);

}  // namespace boxserve
