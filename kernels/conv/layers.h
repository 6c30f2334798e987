#pragma once

#include <cstdint>
#include <vector>

#include "kernels/conv/feature_map.h"
#include "kernels/threads.h"

// The layers that have no weights. `out` has as many channels as `in`.
namespace boxserve::conv {

// One flag for each pixel of a map.
using PixelMask = std::vector<uint8_t>;

// The window is not dilated, and is padded by at most half its size.
void MaxPool(const FeatureMap& in, const Window& window, const FeatureMap& out,
             kernels::Threads& threads);

// Repeats each pixel; `out` is larger by a whole factor along each axis.
void Upsample(const FeatureMap& in, const FeatureMap& out, kernels::Threads& threads);

// Copies through an epilogue.
void Apply(const FeatureMap& in, const Epilogue& epilogue, const FeatureMap& out,
           kernels::Threads& threads);

// The pixels that have a channel above `limit`, in a map of floats.
PixelMask AnyAbove(const FeatureMap& in, float limit, kernels::Threads& threads);

}  // namespace boxserve::conv
