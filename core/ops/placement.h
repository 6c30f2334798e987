#pragma once

#include <array>
#include <exception>
#include <string_view>

namespace boxserve::ops {

// The operators that have kernels of ours, and so can move to the CPU one at a time.
enum class Op {
  kLetterbox,
  kYoloDetect,
  kNms,
  kRoiAlign,
  kGenerateProposals,
  kCollectRpnProposals,
  kDistributeFpnProposals,
  kBboxTransform,
  kBoxWithNmsLimit,
  kBatchPermutation,
};

inline constexpr std::array<std::string_view, 10> kOpNames = {"letterbox",
                                                              "yolo_detect",
                                                              "nms",
                                                              "roi_align",
                                                              "generate_proposals",
                                                              "collect_rpn_proposals",
                                                              "distribute_fpn_proposals",
                                                              "bbox_transform",
                                                              "box_with_nms_limit",
                                                              "batch_permutation"};

constexpr std::string_view Name(Op op) { return kOpNames.at(static_cast<size_t>(op)); }

// Decides where operators run whose inputs are on a GPU. Each operator takes one as its first
// argument. Given null, it runs where its inputs are, and errors escape.
class Placement {
 public:
  virtual ~Placement() = default;

  // Whether `op` is to copy its inputs to the CPU, run there, and copy its results back.
  virtual bool MovesToCpu(Op op) = 0;

  // `op` threw `error` on the device. Returns true to have it run on the CPU instead, and false
  // to let the error escape.
  virtual bool Recovers(Op op, const std::exception& error) = 0;
};

}  // namespace boxserve::ops
