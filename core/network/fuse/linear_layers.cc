#include <torch/csrc/jit/passes/dead_code_elimination.h>

#include "core/network/function_nodes.h"
#include "core/network/fuse/fuse.h"
#include "core/network/fuse/fused_nodes.h"
#include "core/network/graph_nodes.h"

namespace boxserve::fusion {
namespace {

at::Tensor RunLinear(const conv::Convolution& layer, conv::Activation activation,
                     const at::Tensor& input) {
  const conv::ConvolutionShape& shape = layer.shape();
  TORCH_CHECK(input.dim() > 0 && input.size(-1) == shape.in_channels && input.is_cpu() &&
                  input.scalar_type() == at::kFloat && input.numel() <= INT32_MAX,
              "a linear layer takes rows of ", shape.in_channels, " floats, and got ",
              input.toString(), input.sizes());
  const at::Tensor rows = input.contiguous();
  std::vector<int64_t> sizes = input.sizes().vec();
  sizes.back() = shape.out_channels;
  at::Tensor output = rows.new_empty(sizes);
  const conv::Extent extent = {1, 1, static_cast<int>(rows.numel() / shape.in_channels)};
  TorchThreads threads;
  layer.Run({rows.data_ptr<float>(), extent, shape.in_channels, shape.in_channels}, {activation},
            {output.data_ptr<float>(), extent, shape.out_channels, shape.out_channels}, threads);
  return output;
}

}  // namespace

bool FuseLinearLayers(const GraphPtr& graph, LayerPacker& packer) {
  bool changed = false;
  for (torch::jit::Node* node : AllNodes(graph->block())) {
    const std::optional<ConvolutionNode> linear = ConvolutionNode::ReadLinear(node);
    if (!linear) continue;
    const auto& uses = node->output()->uses();
    const auto activation = uses.size() == 1 ? ReadActivation(uses[0].user) : std::nullopt;
    torch::jit::Node* last = activation ? uses[0].user : node;
    const auto layer = packer.Pack(*linear);
    const auto run = [layer, activation](auto inputs, c10::Device, const RunContext&) {
      return std::vector{
          RunLinear(*layer, activation.value_or(conv::Activation::kNone), inputs[0])};
    };
    const torch::jit::WithInsertPoint here(node);
    last->output()->replaceAllUsesWith(
        InsertFunction(*graph, {run, layer->bytes()}, std::array{node->input(0)}, 1)[0]);
    changed = true;
  }
  torch::jit::EliminateDeadCode(graph);
  return changed;
}

}  // namespace boxserve::fusion
