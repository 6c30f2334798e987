#pragma once

#include <torch/csrc/jit/ir/ir.h>

#include <algorithm>
#include <initializer_list>
#include <string_view>
#include <vector>

// For the few files that walk a TorchScript graph.
namespace boxserve {

// Every node of a block and of those nested in it, in program order.
inline std::vector<torch::jit::Node*> AllNodes(torch::jit::Block* block) {
  std::vector<torch::jit::Node*> nodes;
  for (torch::jit::Node* node : block->nodes()) {
    nodes.push_back(node);
    for (torch::jit::Block* nested : node->blocks()) {
      std::ranges::copy(AllNodes(nested), std::back_inserter(nodes));
    }
  }
  return nodes;
}

inline bool IsOneOf(const torch::jit::Node* node, std::initializer_list<std::string_view> kinds) {
  return std::ranges::find(kinds, node->kind().toQualString()) != kinds.end();
}

inline bool IsTensorConstant(const torch::jit::Node* node) {
  return node->kind() == c10::prim::Constant && node->hasAttribute(c10::attr::value) &&
         node->kindOf(c10::attr::value) == torch::jit::AttributeKind::t;
}

}  // namespace boxserve
