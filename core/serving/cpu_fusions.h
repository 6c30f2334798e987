#pragma once

#include <string>

#include "core/network/fuse/layer_packer.h"
#include "core/serving/predictor.h"

namespace boxserve {

// The rewrites that bring a network to our CPU kernels, in the order in which they apply.
enum class Fusion { kSparseHead, kAttention, kConvolutions, kLinearLayers };

// `predictor` with those rewrites. Its network is the same one if they find nothing to change.
Predictor Fused(Predictor predictor, std::span<const Fusion> fusions, fusion::LayerPacker& packer);

struct Tuned;

// The tuned model with the calibrated layers in int8, and a sentence that says so. Throws
// FaultError if that gains nothing on this CPU, or fails the check by value.
std::pair<Predictor, std::string> InInt8(const Tuned& tuned, const Calibration& calibration,
                                         const std::stop_token& stop);

}  // namespace boxserve
