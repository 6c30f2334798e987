#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "core/network/run_context.h"
#include "core/network/torch_fwd.h"

namespace boxserve {

// A model's forward method, ready to run on one device. Immutable and thread-safe: every run starts
// from the state that the module had when the network was made, and leaves nothing behind.
//
// It runs straight through the interpreter. The JIT's executor is never involved, so nothing is
// profiled or optimised again for a new shape, and no fuser compiles code for a GPU.
class Network {
 public:
  using Rewrite = std::function<void(GraphPtr&)>;

  // A capped run fails once its tensors are out of all proportion to its arguments.
  enum class Memory { kUnlimited, kCapped };

  Network(const torch::jit::Module& module, GraphPtr graph, const c10::Device& device,
          Memory memory = Memory::kUnlimited);
  ~Network();

  // A copy with `rewrite` applied. It shares the weights that the rewrite leaves alone.
  std::shared_ptr<const Network> Rewritten(const Rewrite& rewrite) const;

  // A copy with its weights, constants and baked-in devices moved to `device`.
  std::shared_ptr<const Network> MovedTo(const c10::Device& device) const;

  // Throws FaultError, or whatever one of our operators threw.
  c10::IValue Forward(std::vector<c10::IValue> arguments, const RunContext& context) const;

  // The same, and sets `state` to the module as the run leaves it.
  c10::IValue ForwardKeepingState(std::vector<c10::IValue> arguments, const RunContext& context,
                                  torch::jit::Module& state) const;

  // An estimate of what its weights and its graph take.
  int64_t MemoryBytes() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// The outputs of a graph that has no inputs. Throws as Network::Forward does.
std::vector<c10::IValue> Evaluate(const GraphPtr& graph, const RunContext& context);

}  // namespace boxserve
