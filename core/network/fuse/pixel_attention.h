#pragma once

#include <torch/csrc/jit/ir/ir.h>

#include <array>
#include <optional>

#include "kernels/conv/attention.h"

// YOLO11 and its successors reshape a convolution's result into tokens, attend, and reshape back.
// As one operator from a feature map to feature maps, that can be part of a Program.
namespace boxserve::fusion {

// Takes the queries, keys and values of attention over [batch, heads, channels, tokens], and its
// result. Returns whether they have that form, and so were replaced.
bool FusePixelAttention(const std::array<torch::jit::Value*, 3>& inputs, torch::jit::Value* result,
                        double scale);

// Nothing unless `node` is that operator. Its outputs are the result and the values.
std::optional<conv::PixelAttention> ReadPixelAttention(const torch::jit::Node* node);

}  // namespace boxserve::fusion
