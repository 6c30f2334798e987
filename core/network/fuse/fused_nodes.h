#pragma once

#include <torch/csrc/jit/ir/ir.h>

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "core/network/run_context.h"
#include "kernels/conv/convolution.h"

// What the rewrites share. Private to this folder.
namespace boxserve::fusion {

// None, if the input is not constant.
c10::IValue Constant(const torch::jit::Node* node, size_t input);
bool IsFalse(const c10::IValue& value);

// Sets one field of both axes from a list of one or two numbers.
bool ReadAxes(const c10::IValue& list, int conv::Axis::* field, conv::Window& window);

struct ConvolutionNode {
  conv::ConvolutionShape shape;
  at::Tensor weight;
  at::Tensor bias;  // May be undefined.

  // Nothing unless `node` is a convolution with constant weights that the kernels can run.
  static std::optional<ConvolutionNode> Read(torch::jit::Node* node);

  // The same for a product of rows with a constant matrix, as a 1 x 1 convolution.
  static std::optional<ConvolutionNode> ReadLinear(torch::jit::Node* node);
};

std::optional<conv::Activation> ReadActivation(const torch::jit::Node* node);

// A view of fp32 [N, C, H, W] that is dense and channels-last.
conv::FeatureMap MapOf(const at::Tensor& tensor);

// The threads that at::parallel_for would use.
class TorchThreads final : public kernels::Threads {
 public:
  int thread_count() const override;
  void ParallelFor(int64_t count, int64_t grain, const Range& body) override;
};

// What a fused node does.
struct Body {
  std::function<std::vector<at::Tensor>(std::span<const conv::FeatureMap>, kernels::Threads&,
                                        const RunContext&)>
      run;
  int64_t packed_bytes = 0;  // Of the weights that it holds.
};

// Inserts, before `before`, a node that calls `body` on `inputs` ([N, C, H, W], in any layout).
std::vector<torch::jit::Value*> InsertFused(torch::jit::Node* before,
                                            std::span<torch::jit::Value* const> inputs,
                                            size_t outputs, Body body);

}  // namespace boxserve::fusion
