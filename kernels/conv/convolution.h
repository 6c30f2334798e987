#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "kernels/conv/feature_map.h"
#include "kernels/conv/layers.h"
#include "kernels/conv/simd.h"
#include "kernels/threads.h"

namespace boxserve::conv {

struct ConvolutionShape {
  int in_channels = 0;
  int out_channels = 0;
  int groups = 1;
  Window window;

  auto operator<=>(const ConvolutionShape&) const = default;
};

// The two in int8 give the same bits. kInt8Bytes needs VNNI, and the other multiplies 16-bit words.
enum class Algorithm { kDirect, kWinograd, kDepthwise, kInt8Bytes, kInt8Words };

class Convolution;

struct RunOptions {
  // The other pixels may be left unwritten, and only those that Needs names are read. The values
  // are the same to the bit.
  const PixelMask* wanted = nullptr;
  // For a layer that IsPointwiseFp32, when the input holds only some of its channels.
  Share share;
  // Its weights are fetched from memory meanwhile.
  const Convolution* next = nullptr;
};

// A layer whose weights are packed once, for maps of any size and for the instruction set that is
// current when it is made. Any number of threads may run it at once.
class Convolution {
 public:
  // One group, or one for each channel.
  static bool Supports(const ConvolutionShape& shape);

  // A rule, where timing at load would let a noisy neighbour choose, and let two servers differ in
  // their last bits.
  static Algorithm Choose(const ConvolutionShape& shape);

  static bool HasVnni() { return CurrentSimd().has_vnni(); }

  // Nothing for a layer that this CPU runs faster in fp32.
  static std::optional<Algorithm> ChooseInt8(const ConvolutionShape& shape);

  // `weights` is [out, in / groups, height, width]; `bias` may be null. Neither is kept.
  // `algorithm` is what Choose gives, or kDirect for one group.
  Convolution(const ConvolutionShape& shape, const float* weights, const float* bias,
              Algorithm algorithm);

  // In int8, for one group.
  Convolution(const ConvolutionShape& shape, const Int8Layer& layer, Algorithm algorithm);

  // Null in fp32. Otherwise an input of floats is rounded by these, and one of bytes must have
  // them.
  const ChannelScales* input_scales() const {
    return IsInt8() ? &weights_.repeated_input : nullptr;
  }

  const ConvolutionShape& shape() const { return shape_; }
  int64_t bytes() const;

  bool IsPointwiseFp32() const {
    return algorithm_ == Algorithm::kDirect && shape_.window == Window{};
  }

  // `out` must not overlap `in`.
  void Run(const FeatureMap& in, const Epilogue& epilogue, const FeatureMap& out,
           kernels::Threads& threads, const RunOptions& options = {}) const;

  PixelMask Needs(const Extent& in, const PixelMask& wanted) const;

 private:
  bool IsInt8() const {
    return algorithm_ == Algorithm::kInt8Bytes || algorithm_ == Algorithm::kInt8Words;
  }

  std::span<const float> WeightsToPrefetch() const;

  // The units of work are output pixels, or tiles of them.
  Extent Items(const Extent& out) const;
  std::vector<int64_t> ChooseItems(const Extent& out, const PixelMask& wanted) const;
  bool Streams() const;  // The weights outgrow the second-level cache.
  int64_t MaxItemsPerTask(const Extent& out) const;
  int64_t DenseBlocks(const Extent& out) const;
  auto Kernel() const;

  ConvolutionShape shape_;
  Algorithm algorithm_;
  const Simd& simd_;
  PackedWeights weights_;
};

}  // namespace boxserve::conv
