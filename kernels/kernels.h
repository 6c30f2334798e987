#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <stdexcept>
#include <string>

#include "kernels/portable.h"
#include "kernels/threads.h"

// What every kernel takes. Pointers are to the memory of the device that runs it, and arrays are
// dense unless strides are given. The caller checks shapes; no value inside an array can make a
// kernel leave its bounds. No kernel waits for its stream: a result of unknown length comes as a
// buffer of the largest length, and a count.
namespace boxserve::kernels {

// What a kernel borrows from its caller.
class Context : public Threads {
 public:
  // Undefined bytes on the device, aligned to 16, that last until the kernel's work is done.
  virtual void* Workspace(size_t bytes) = 0;

  virtual void* stream() const { return nullptr; }

  // Takes workspace for `count` values.
  template <typename T>
  T* Take(int64_t count) {
    return static_cast<T*>(Workspace(static_cast<size_t>(count) * sizeof(T)));
  }
};

// A CUDA kernel could not be launched. The message is CUDA's own.
class LaunchError : public std::runtime_error {
 public:
  explicit LaunchError(const std::string& cuda_text) : std::runtime_error(cuda_text) {}
};

struct LetterboxArgs {
  const uint8_t* rgb;  // [source_height, source_width, 3]
  int source_width, source_height;
  int left, top, window_width, window_height;  // Where the resized image goes.
  bool swap_red_blue;
  void* output;  // [3, height, width], or [height, width, 3] if channels_last.
  DType dtype;
  bool channels_last;
  int width, height;
};

// Boxes are visited by falling score, then rising index. One is kept unless its IoU with a kept
// box of its group exceeds the threshold. A box with a NaN score, or a coordinate that is not
// finite, is dropped. An inverted box is empty, and an empty box overlaps nothing.
struct NmsRule {
  float iou_threshold;
  int32_t max_kept;
  float side_offset = 0;        // 1 where a side is x2 - x1 + 1.
  float empty_iou = -INFINITY;  // Of two empty boxes. In Caffe2 the first removes the second.
};

struct NmsArgs {
  const float* boxes;     // [images, count, 4]
  const float* scores;    // [images, count]
  const int32_t* groups;  // [images, count]: class or level, negative to drop a box. May be null.
  int images, count;
  float min_score;  // Scores must exceed it. NaN for no limit.
  NmsRule rule;
  int64_t* kept;    // [images, rule.max_kept]
  int32_t* counts;  // [images]
};

// As in Ultralytics, only this many of an image's best candidates enter NMS.
inline constexpr int kMaxYoloCandidates = 30000;

struct YoloArgs {
  const void* head;  // Channels: centre, size, objectness if any, classes, extras.
  DType dtype;
  int64_t image_stride, anchor_stride, channel_stride;
  int images, anchors, classes, extras;
  bool has_objectness;
  const float* min_scores;  // [images]
  const NmsRule* rules;     // [images]
  const uint8_t* wanted;    // [images, classes]. May be null.
  int max_kept;             // The largest of the rules'.
  float* rows;              // [images, max_kept, 6 + extras]: corners, score, class, extras.
  int32_t* counts;          // [images]
  const float* class_min_scores = nullptr;  // [images, classes], besides min_scores. May be null.
  const uint8_t* agnostic = nullptr;        // [images]: NMS ignores the classes. May be null.
};

// Bounds the work that one absurd box can cause.
inline constexpr int kMaxSamplesPerBinSide = 1024;

// A box that names no image, or is not finite, gives zeros.
struct RoiAlignArgs {
  const void* features;  // [images, channels, height, width], or channels last.
  DType dtype;
  bool channels_last;
  int images, channels, height, width;
  const float* rois;  // [count, roi_columns]: the image, if there are five columns, then corners.
  int count, roi_columns;
  float spatial_scale;
  int pooled_height, pooled_width;
  int sampling_ratio;  // Adaptive unless positive.
  bool aligned;
  void* output;  // [count, channels, pooled_height, pooled_width], of `dtype`.
};

struct GenerateProposalsArgs {
  const float* scores;   // [images, anchors_per_cell, height, width]
  const float* deltas;   // [images, anchors_per_cell * 4, height, width]
  const float* im_info;  // [images, 3]: height, width, scale.
  const float* anchors;  // [anchors_per_cell, 4]
  int images, anchors_per_cell, height, width;
  float stride, min_size;
  int max_candidates;
  NmsRule rule;
  float* rois;        // [images * rule.max_kept, 5], packed.
  float* roi_scores;  // [images * rule.max_kept], packed.
  int32_t* counts;    // [images]
};

struct CollectProposalsArgs {
  const float* rois;    // [count, 5]
  const float* scores;  // [count]. NaN comes last.
  int count, wanted;
  float* best;  // [wanted, 5]
};

inline constexpr int kFpnLevels = 4;

struct DistributeProposalsArgs {
  const float* rois;  // [count, roi_columns]
  int count, roi_columns;
  float canonical_scale;
  int canonical_level;  // Counted from the first level.
  float side_offset;
  float* by_level;   // [count, 5]
  int32_t* restore;  // [count]: where each row went.
  int32_t* counts;   // [kFpnLevels + 1]: the last counts rows whose area is negative or NaN.
};

// Rows go to images by position. Those beyond the rows that name an image give zeros.
struct BboxTransformArgs {
  const float* rois;     // [count, roi_columns]
  const float* deltas;   // [count, classes, 4]
  const float* im_info;  // [images, 3]
  int count, roi_columns, classes, images;
  float weights[4];
  bool apply_scale;
  float side_offset;
  float* boxes;         // [count, classes, 4]
  float* batch_splits;  // [images]
};

struct BoxWithNmsLimitArgs {
  const float* scores;        // [rows, classes + 1]
  const float* boxes;         // [rows, box_columns, 4]. With one column, all classes share it.
  const int32_t* first_rows;  // [images + 1], rising from 0 to rows.
  int images, max_rows, classes, box_columns;
  int first_column;  // Of the foreground classes: 1 if the background comes first.
  int first_class;   // The number to report for the first foreground class.
  float min_score;
  NmsRule rule;
  // These four are packed, by image, class and falling score, within images * rule.max_kept rows.
  float* kept_scores;
  float* kept_boxes;
  float* kept_classes;
  int32_t* kept_rows;
  int32_t* class_counts;  // [images, classes + 1]. The first column is zero.
  int32_t* counts;        // [images]
};

// An index outside the rows gives zeros.
struct BatchPermutationArgs {
  const void* input;
  const int32_t* indices;
  int64_t rows, row_bytes;
  void* output;
};

template <typename Args>
using Kernel = std::function<void(const Args&, Context&)>;

// One device's kernels. They throw LaunchError, and whatever the context throws.
struct Table {
  Kernel<LetterboxArgs> letterbox;
  Kernel<YoloArgs> yolo_detect;
  Kernel<NmsArgs> nms;
  Kernel<RoiAlignArgs> roi_align;
  Kernel<GenerateProposalsArgs> generate_proposals;
  Kernel<CollectProposalsArgs> collect_rpn_proposals;
  Kernel<DistributeProposalsArgs> distribute_fpn_proposals;
  Kernel<BboxTransformArgs> bbox_transform;
  Kernel<BoxWithNmsLimitArgs> box_with_nms_limit;
  Kernel<BatchPermutationArgs> batch_permutation;
};

}  // namespace boxserve::kernels
