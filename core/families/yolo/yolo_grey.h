#pragma once

#include <ATen/core/Tensor.h>

#include "core/image/image.h"

// For YOLOs with one input channel. Their images go through the same letterbox as any other, with
// three equal channels, of which the network gets the first.
namespace boxserve {

// A copy with OpenCV's RGB2GRAY, bit for bit, in each channel. A grey image stays as it is.
Image InGrey(const Image& image);

// Of a batch [images, 3, height, width].
at::Tensor FirstChannels(const at::Tensor& batch, int channels);

}  // namespace boxserve
