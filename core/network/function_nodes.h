#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "core/network/run_context.h"

namespace torch::jit {
struct Node;
struct Value;
}  // namespace torch::jit

// Nodes that call a C++ function, for work that no operator of LibTorch's describes.
namespace boxserve {

struct NodeFunction {
  using Inputs = std::span<const at::Tensor>;

  // It changes none of its inputs, and gives a tensor for each of the node's outputs.
  std::function<std::vector<at::Tensor>(Inputs, c10::Device, const RunContext&)> run;
  int64_t held_bytes = 0;  // Of the weights that it holds.
};

// Inserts a call at the graph's insertion point. A null input reaches it as an undefined tensor.
// `device` is a value that names one, and null means the CPU.
std::vector<torch::jit::Value*> InsertFunction(torch::jit::Graph& graph, NodeFunction function,
                                               std::span<torch::jit::Value* const> inputs,
                                               size_t outputs, torch::jit::Value* device = nullptr);

// Zero for any node but the constant that holds a NodeFunction.
int64_t HeldBytes(const torch::jit::Node* node);

}  // namespace boxserve
