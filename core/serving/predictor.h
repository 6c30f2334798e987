#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "core/api/request.h"
#include "core/families/family.h"

namespace boxserve {

// A family's two ends around one network on one device. Thread-safe. What LibTorch throws escapes.
struct Predictor {
  // Fills in the times of its three stages.
  std::vector<Found> Run(Inputs inputs, StageTimes& times) const;

  // One for each input. The tensors marked inside the graph come with a lone input only.
  std::vector<Evidence> Examine(Inputs inputs) const;

  // Runs a probe picture from end to end, which also warms everything that a request needs.
  Evidence ExamineProbe() const;

  Input Probe(unsigned seed) const;

  std::shared_ptr<const Family> family;
  std::shared_ptr<const Network> network;
  Destination destination;

  // Held while a GPU computes, so that another batch uploads meanwhile without doubling the memory
  // that the network needs. Null for the CPU.
  std::mutex* compute = nullptr;
};

// Sets how many threads LibTorch uses for the work that the calling thread gives it.
void UseCores(int cores);

}  // namespace boxserve
