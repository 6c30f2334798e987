#pragma once

#include <torch/csrc/jit/ir/ir.h>

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "kernels/conv/convolution.h"

// What the two rewrites share; defined in fuse_convolutions.cc. Nothing else includes it.
namespace boxserve::fusion {

struct ConvolutionNode {
  conv::ConvolutionShape shape;
  at::Tensor weight;
  at::Tensor bias;  // May be undefined.

  // Nothing unless `node` is a convolution with constant weights that the kernels can run.
  static std::optional<ConvolutionNode> Read(torch::jit::Node* node);
  std::shared_ptr<const conv::Convolution> Pack() const;
};

std::optional<conv::Activation> ReadActivation(const torch::jit::Node* node);

using Body =
    std::function<std::vector<at::Tensor>(std::span<const conv::FeatureMap>, const conv::Team&)>;

// Inserts, before `before`, a node that calls `body` on `inputs` ([N, C, H, W], in any layout).
at::ArrayRef<torch::jit::Value*> InsertFused(torch::jit::Node* before,
                                             at::ArrayRef<torch::jit::Value*> inputs,
                                             size_t outputs, Body body);

}  // namespace boxserve::fusion
