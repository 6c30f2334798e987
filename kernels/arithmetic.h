#pragma once

#include <type_traits>

#include "kernels/kernels.h"
#include "kernels/portable.h"

// Scalar arithmetic that the CPU and the CUDA kernels share.
namespace boxserve::kernels {

// A namespace of their own, so that they do not hide Highway's functions of the same names.
namespace scalar {

BOXSERVE_PORTABLE inline float Min(float a, float b) { return Lesser(a, b); }
BOXSERVE_PORTABLE inline float Max(float a, float b) { return Greater(a, b); }
BOXSERVE_PORTABLE inline float IfThenElse(bool test, float a, float b) { return test ? a : b; }
template <typename T>
BOXSERVE_PORTABLE T Splat(T /*like*/, std::type_identity_t<T> value) {
  return value;
}
BOXSERVE_PORTABLE inline float PowerOfTwo(float whole) {
  return BitsAs<float>((static_cast<int32_t>(whole) + 127) << 23);
}
template <int kBits>
BOXSERVE_PORTABLE int32_t ShiftRight(int32_t value) {
  return value >> kBits;
}

#define BOXSERVE_FORMULA BOXSERVE_PORTABLE inline
#include "kernels/formulas-inl.h"
#undef BOXSERVE_FORMULA

}  // namespace scalar

using Box = scalar::Corners<float>;

BOXSERVE_PORTABLE inline Box LoadBox(const float* from) {
  return {from[0], from[1], from[2], from[3]};
}

BOXSERVE_PORTABLE inline void StoreBox(const Box& box, float* to) {
  to[0] = box.x1;
  to[1] = box.y1;
  to[2] = box.x2;
  to[3] = box.y2;
}

BOXSERVE_PORTABLE inline bool IsFinite(const Box& box) {
  return fabsf(box.x1) < INFINITY && fabsf(box.y1) < INFINITY && fabsf(box.x2) < INFINITY &&
         fabsf(box.y2) < INFINITY;
}

// A row of R-CNN's boxes: four corners, after the image's index if there are five columns.
struct Roi {
  float image;
  Box box;
};

BOXSERVE_PORTABLE inline Roi LoadRoi(const float* rois, int64_t row, int columns) {
  const float* from = rois + row * columns;
  return {columns == 5 ? from[0] : 0.0F, LoadBox(from + columns - 4)};
}

BOXSERVE_PORTABLE inline void StoreRoi(const Roi& roi, float* rois, int64_t row) {
  rois[row * 5] = roi.image;
  StoreBox(roi.box, rois + row * 5 + 1);
}

// The image that `roi` names, or -1.
BOXSERVE_PORTABLE inline int ImageOf(const Roi& roi, int images) {
  return roi.image >= 0 && roi.image < static_cast<float>(images) ? static_cast<int>(roi.image)
                                                                  : -1;
}

// ---- Ranking

inline constexpr uint32_t kNanKey = 0xFFFFFFFEU;
inline constexpr uint32_t kBeyondEveryKey = 0xFFFFFFFFU;

// Keys rise as scores fall. Both zeros get one key, and NaN comes last.
BOXSERVE_PORTABLE inline uint32_t ScoreKey(float score) {
  const auto bits = BitsAs<uint32_t>(score + 0.0F);
  if ((bits & 0x7FFFFFFFU) > 0x7F800000U) return kNanKey;
  return (bits >> 31) != 0 ? bits : bits ^ 0x7FFFFFFFU;
}

// No two are equal, so any sorting algorithm orders by score, then index.
BOXSERVE_PORTABLE inline uint64_t SortKey(uint32_t score_key, uint32_t index) {
  return (uint64_t{score_key} << 32) | index;
}

// ---- Letterbox

inline constexpr int kLetterboxPadding = 114;
inline constexpr int kResizeUnit = 2048;

struct ResizeTaps {
  int32_t first, second;
  int32_t first_weight, second_weight;
};

// OpenCV's choice of two rows, with its mix of double and float. At an edge they are one row.
BOXSERVE_PORTABLE inline ResizeTaps RowTaps(int index, int source_size, int target_size) {
  const double scale = 1.0 / (static_cast<double>(target_size) / source_size);
  const auto position = static_cast<float>((index + 0.5) * scale - 0.5);
  const float fraction = position - floorf(position);
  const auto first = static_cast<int32_t>(floorf(position));
  return {Lesser(Greater(first, 0), source_size - 1), Lesser(first + 1, source_size - 1),
          static_cast<int32_t>(rintf((1.0F - fraction) * kResizeUnit)),
          static_cast<int32_t>(rintf(fraction * kResizeUnit))};
}

// The same for columns, where OpenCV gives an edge the whole weight. The two are always
// neighbours if there are two, so that one wide load can fetch both.
BOXSERVE_PORTABLE inline ResizeTaps ColumnTaps(int index, int source_size, int target_size) {
  const ResizeTaps taps = RowTaps(index, source_size, target_size);
  if (taps.first != taps.second) return taps;
  if (taps.first == 0) return {0, Lesser(1, source_size - 1), kResizeUnit, 0};
  return {taps.first - 1, taps.first, 0, kResizeUnit};
}

// ---- YOLO

// Each anchor's best class, and its score, which is NaN if the anchor is not to be a candidate.
struct AnchorScores {
  float* scores;     // [images, anchors]
  int32_t* classes;  // [images, anchors]
};

template <typename T>
BOXSERVE_PORTABLE float HeadValue(const YoloArgs& args, int64_t image, int64_t anchor,
                                  int64_t channel) {
  return Widen(
      static_cast<const T*>(args.head)[image * args.image_stride + anchor * args.anchor_stride +
                                       channel * args.channel_stride]);
}

BOXSERVE_PORTABLE inline void RecordAnchor(const YoloArgs& args, int64_t image, int64_t anchor,
                                           float score, int32_t best, const AnchorScores& out) {
  const int64_t of_class = image * args.classes + best;
  const bool passes = score > args.min_scores[image] &&
                      (args.wanted == nullptr || args.wanted[of_class] != 0) &&
                      (args.class_min_scores == nullptr || score > args.class_min_scores[of_class]);
  out.scores[image * args.anchors + anchor] = passes ? score : NAN;
  out.classes[image * args.anchors + anchor] = best;
}

template <typename T>
BOXSERVE_PORTABLE void ScoreAnchor(const YoloArgs& args, int64_t image, int64_t anchor,
                                   const AnchorScores& out) {
  const float objectness = args.has_objectness ? HeadValue<T>(args, image, anchor, 4) : 1.0F;
  const int first_class = args.has_objectness ? 5 : 4;
  float best_score = -INFINITY;
  int32_t best = 0;
  if (!args.has_objectness || objectness > args.min_scores[image]) {
    for (int32_t c = 0; c < args.classes; ++c) {
      const float score = objectness * HeadValue<T>(args, image, anchor, first_class + c);
      if (score > best_score) {
        best_score = score;
        best = c;
      }
    }
  }
  RecordAnchor(args, image, anchor, best_score, best, out);
}

// ---- RoIAlign

// One axis of a box on the feature map.
struct RoiAxis {
  float start, bin_size;
  int samples;  // In each bin.
  int cells;    // Of the map.
};

BOXSERVE_PORTABLE inline RoiAxis MakeRoiAxis(const RoiAlignArgs& args, float low, float high,
                                             int bins, int cells) {
  const float shift = args.aligned ? 0.5F : 0.0F;
  const float start = low * args.spatial_scale - shift;
  const float size = high * args.spatial_scale - shift - start;
  const float bin_size = (args.aligned ? size : Greater(size, 1.0F)) / static_cast<float>(bins);
  const float adaptive = Lesser(Greater(ceilf(bin_size), 0.0F), float{kMaxSamplesPerBinSide});
  return {start, bin_size,
          args.sampling_ratio > 0 ? args.sampling_ratio : static_cast<int>(adaptive), cells};
}

// The two cells around a sample. The weights include the average over the bin's samples.
struct RoiSample {
  bool inside;
  int low, high;
  float low_weight, high_weight;
};

BOXSERVE_PORTABLE inline RoiSample SampleAt(const RoiAxis& axis, int bin, int sample) {
  const auto samples = static_cast<float>(axis.samples);
  const auto cells = static_cast<float>(axis.cells);
  const float position = axis.start + static_cast<float>(bin) * axis.bin_size +
                         (static_cast<float>(sample) + 0.5F) * axis.bin_size / samples;
  if (!(position >= -1 && position <= cells)) return {};
  const float clamped = Lesser(Greater(position, 0.0F), cells - 1);
  const int low = Lesser(static_cast<int>(clamped), axis.cells - 1);
  const float fraction = clamped - static_cast<float>(low);
  return {true, low, Lesser(low + 1, axis.cells - 1), (1 - fraction) / samples, fraction / samples};
}

// ---- BBoxTransform

// What all classes of one row share.
struct RowFrame {
  Box box;
  float max_x, max_y, scale_after;
};

// `image_rows` counts the rows of each image.
BOXSERVE_PORTABLE inline RowFrame FrameOfRow(const BboxTransformArgs& args,
                                             const int32_t* image_rows, int64_t row) {
  int64_t end = 0;
  for (int64_t image = 0; image < args.images; ++image) {
    end += image_rows[image];
    if (row >= end) continue;
    const float* info = args.im_info + image * 3;
    const float scale = info[2];
    const Box box = LoadRoi(args.rois, row, args.roi_columns).box;
    return {{box.x1 / scale, box.y1 / scale, box.x2 / scale, box.y2 / scale},
            truncf(info[1] / scale + 0.5F) - args.side_offset,
            truncf(info[0] / scale + 0.5F) - args.side_offset,
            args.apply_scale ? scale : 1.0F};
  }
  return {};
}

}  // namespace boxserve::kernels
