#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "core/network/torch_fwd.h"

namespace boxserve {

// A model's forward method, ready to run on one device. Immutable and thread-safe.
//
// It runs straight through the interpreter. The JIT's executor is never involved, so nothing is
// profiled or optimised again for a new shape, and no fuser compiles code for a card.
class Network {
 public:
  using Rewrite = std::function<void(GraphPtr&)>;

  Network(const torch::jit::Module& module, GraphPtr graph, const c10::Device& device);
  ~Network();

  // A copy with `rewrite` applied. It shares the weights that the rewrite leaves alone.
  std::shared_ptr<const Network> Rewritten(const Rewrite& rewrite) const;

  // The same, and then with its weights, constants and baked-in devices moved to `device`.
  std::shared_ptr<const Network> Rewritten(const Rewrite& rewrite, const c10::Device& device) const;

  c10::IValue Forward(std::vector<c10::IValue> arguments) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace boxserve
