#pragma once

#include <memory>

namespace torch::jit {
struct Graph;
}

// Rewrites of a frozen fp32 graph for the CPU. Each returns whether it changed anything. The graph
// that results may be run by several threads at once, and uses as many as at::parallel_for would.
// Neither knows the shapes that will come, so the caller must check the result by value.
namespace boxserve::fusion {

// Replaces the head of a YOLOv8 or YOLO11 (boxes, masks or keypoints) with one operator, which
// heeds RunContext::score_floor. It goes first, since it looks for the convolutions that the other
// removes.
bool FuseYoloHead(const std::shared_ptr<torch::jit::Graph>& graph);

// Replaces each run of convolutions, activations, sums, concatenations, splits, pooling and
// upsampling with one operator that runs a Program.
bool FuseConvolutions(const std::shared_ptr<torch::jit::Graph>& graph);

}  // namespace boxserve::fusion
