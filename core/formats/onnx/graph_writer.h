#pragma once

#include <torch/csrc/jit/ir/ir.h>

#include "core/formats/onnx/operators/operator.h"
#include "core/network/torch_fwd.h"

namespace boxserve::onnx {

// Shapes are known to the CPU before a GPU has computed anything. So the arithmetic on them stays
// on the host, where reading its results does not wait for the GPU.
enum class Side { kHost, kDevice };

// What a name in an ONNX graph stands for: a constant, a value of LibTorch's graph, or nothing.
struct Symbol {
  at::Tensor constant;
  torch::jit::Value* value = nullptr;
  Side side = Side::kHost;
  std::optional<at::ScalarType> type;
};

// Writes single nodes into a graph, at its insertion point.
class GraphWriter {
 public:
  using Value = torch::jit::Value*;

  const GraphPtr& graph() const { return graph_; }

  // The device is the one that the first input is on. Without inputs it is the CPU.
  Symbol AddInput(const Port& port);

  Value On(Side side, const Symbol& symbol);

  // `inputs` has an entry for each of the node's. The results are on `side`.
  Emitter::Values Write(const Node& node, const Operator& op, std::span<const Symbol> inputs,
                        Side side);

 private:
  class NodeEmitter;

  Value ConstantOn(Side side, const at::Tensor& tensor);
  Emitter::Values CallKernel(const Node& node, const Operator& op, std::span<const Symbol> inputs,
                             Side side);

  const GraphPtr graph_ = std::make_shared<torch::jit::Graph>();
  Value device_ = nullptr;
  std::map<std::pair<const void*, Side>, Value> constants_;
};

}  // namespace boxserve::onnx
