#pragma once

#include "core/formats/onnx/model.h"

namespace boxserve::onnx {

// A convolution of any rank, with the strides and padding that `node` gives. `bias` may be
// undefined.
at::Tensor Convolve(const Node& node, const at::Tensor& input, const at::Tensor& weights,
                    const at::Tensor& bias);

}  // namespace boxserve::onnx
