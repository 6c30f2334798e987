#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/stack.h>

#include "tests/support/simulated/gpu.h"

// Where a GPU's arithmetic differs from the CPU's. Every tensor here is on the host.
namespace boxserve::simulated {

// The arguments of aten::_convolution. Its flags are its own, and overrule the process's.
struct ConvolutionCall {
  at::Tensor input, weight, bias;
  c10::IntArrayRef stride, padding, dilation;
  bool transposed;
  c10::IntArrayRef output_padding;
  int64_t groups;
  bool benchmark, allow_tf32;
};

// As cuDNN would, plan cache included.
at::Tensor Convolve(Gpu& gpu, const ConvolutionCall& call);

// Rounds a matrix product's factors to TF32, if the process's flag lets cuBLAS.
void RoundFactors(const Gpu& gpu, std::string_view op, torch::jit::Stack& arguments);

// Puts the result out by a tenth if `op` is wrong on this GPU, or by a column if it is misindexed.
void SpoilIfWrong(const Gpu& gpu, std::string_view op, torch::jit::Stack& results);

}  // namespace boxserve::simulated
