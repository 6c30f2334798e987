#pragma once

#include <torch/csrc/jit/ir/ir.h>

#include <initializer_list>
#include <optional>
#include <string_view>
#include <vector>

// For the few files that read or edit a graph.
namespace boxserve {

// Every node of a block and of those nested in it, in program order.
std::vector<torch::jit::Node*> AllNodes(torch::jit::Block* block);

// The nodes whose shapes depend on the input's shape alone, and not yet on what is in the image.
std::vector<torch::jit::Node*> NodesBeforeRoiAlign(torch::jit::Graph& graph);

bool IsOneOf(const torch::jit::Node* node, std::initializer_list<std::string_view> kinds);
bool IsConvolution(const torch::jit::Node* node);
bool IsTensorConstant(const torch::jit::Node* node);
bool IsTensor(const torch::jit::Value* value);

// The argument that the node's schema calls `name`, or null if there is none.
torch::jit::Value* Argument(const torch::jit::Node* node, std::string_view name);

// Its value, if it is there and is a constant.
std::optional<c10::IValue> ConstantArgument(const torch::jit::Node* node, std::string_view name);

// Does nothing to a node that has no such argument.
void SetArgument(torch::jit::Node* node, std::string_view name, const c10::IValue& value);

torch::jit::Value* ConstantBefore(torch::jit::Node* node, const c10::IValue& value);

// Marks a tensor constant that belongs to shape arithmetic, which MoveConstants then leaves alone.
void KeepOnCpu(torch::jit::Node* constant);
bool StaysOnCpu(const torch::jit::Node* constant);

// Has every use of `value` read the result of `op(value, extra)` instead.
void Interpose(torch::jit::Value* value, c10::Symbol op,
               const std::optional<c10::IValue>& extra = {});

// Registers an operator that only our rewrites insert. Call it once for each.
c10::Symbol DefineOperator(const char* schema, void (*run)(torch::jit::Stack&));

}  // namespace boxserve
