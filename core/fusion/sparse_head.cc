#include "core/fusion/sparse_head.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <stdexcept>
#include <utility>

#include "core/fusion/arena.h"

namespace boxserve::fusion {
namespace {

using conv::FeatureMap;
using conv::PixelMask;
using Branch = SparseHead::Branch;

int Channels(const Branch& branch) {
  return branch.empty() ? 0 : branch.back().convolution->shape().out_channels;
}

float Sigmoid(float x) { return 1 / (1 + std::exp(-x)); }

float Distance(const float* logits, int bins) {
  if (bins == 1) return *logits;
  const float top = *std::max_element(logits, logits + bins);
  float total = 0;
  float moment = 0;
  for (int bin = 0; bin < bins; ++bin) {
    const float weight = std::exp(logits[bin] - top);
    total += weight;
    moment += weight * static_cast<float>(bin);
  }
  return moment / total;
}

// The three branches of one level, run over one feature map.
class LevelRun {
 public:
  LevelRun(const SparseHead::Level& level, const FeatureMap& features, float floor,
           kernels::Threads& threads)
      : features_(features), threads_(threads), slot_(SlotFloats(level)), arena_(kSlots * slot_) {
    scores_ = Run(level.scores, 0, nullptr);
    if (floor > 0) {
      // The margin leaves the close cases to the exact comparison that follows the head.
      const float score = std::min(floor, 0.999F);
      passing_ = conv::AnyAbove(scores_, std::log(score / (1 - score)) - 1e-2F, threads);
    }
    box_ = Run(level.box, 1, floor > 0 ? &passing_ : nullptr);
    extras_ = Run(level.extras, 2, floor > 0 ? &passing_ : nullptr);
  }

  bool Passes(int64_t pixel) const { return passing_.empty() || passing_[pixel] != 0; }

  void Decode(int64_t pixel, float stride, const SparseHead& head, float* to) const {
    const int keypoint_size = head.keypoint_size;
    const conv::Position cell = conv::Position::Of(pixel, features_.extent);
    const std::array corner = {static_cast<float>(cell.x), static_cast<float>(cell.y)};
    const int bins = box_.channels / 4;
    for (int axis = 0; axis < 2; ++axis) {
      const float* sides = box_.Pixel(pixel) + axis * bins;
      const float low = corner[axis] + 0.5F - Distance(sides, bins);
      const float high = corner[axis] + 0.5F + Distance(sides + 2 * bins, bins);
      to[axis] = (head.gives_corners ? low : (low + high) / 2) * stride;
      to[axis + 2] = (head.gives_corners ? high : high - low) * stride;
    }
    const float* logits = scores_.Pixel(pixel);
    to = std::transform(logits, logits + scores_.channels, to + 4, Sigmoid);
    for (int i = 0; i < extras_.channels; ++i) {
      const float value = extras_.Pixel(pixel)[i];
      if (keypoint_size == 0) {
        to[i] = value;
      } else {
        const int axis = i % keypoint_size;
        const float offset =
            bins == 1 ? value + 0.5F : value * 2;  // YOLO26 counts from the centre.
        to[i] = axis < 2 ? (offset + corner[axis]) * stride : Sigmoid(value);
      }
    }
  }

  // For a column that Decode has filled: the sides were measured along the box's own axes.
  void Turn(int64_t pixel, float stride, std::span<float> column) const {
    const conv::Position cell = conv::Position::Of(pixel, features_.extent);
    const float anchor_x = (static_cast<float>(cell.x) + 0.5F) * stride;
    const float anchor_y = (static_cast<float>(cell.y) + 0.5F) * stride;
    const float along = column[0] - anchor_x;
    const float across = column[1] - anchor_y;
    const float angle = (Sigmoid(column.back()) - 0.25F) * std::numbers::pi_v<float>;
    column[0] = anchor_x + along * std::cos(angle) - across * std::sin(angle);
    column[1] = anchor_y + along * std::sin(angle) + across * std::cos(angle);
    column.back() = angle;
  }

 private:
  // A branch's layers take turns at its own slot and the next, and end in its own.
  static constexpr int kSlots = 4;

  int64_t SlotFloats(const SparseHead::Level& level) const {
    int widest = 0;
    for (const Branch* branch : {&level.box, &level.scores, &level.extras}) {
      for (const SparseHead::Layer& layer : *branch) {
        widest = std::max(widest, layer.convolution->shape().out_channels);
      }
    }
    return conv::RoundUp(features_.extent.pixels() * widest, conv::Buffer::kLineFloats);
  }

  FeatureMap Run(const Branch& branch, int slot, const PixelMask* wanted) const {
    if (branch.empty()) return {};
    std::vector<PixelMask> masks(branch.size());
    if (wanted != nullptr) {
      masks.back() = *wanted;
      for (size_t i = branch.size() - 1; i > 0; --i) {
        masks[i - 1] = branch[i].convolution->Needs(features_.extent, masks[i]);
      }
    }
    FeatureMap in = features_;
    for (size_t i = 0; i < branch.size(); ++i) {
      const conv::Convolution& convolution = *branch[i].convolution;
      const int channels = convolution.shape().out_channels;
      const int turn = static_cast<int>((branch.size() - 1 - i) % 2);
      FeatureMap out = {arena_.data() + (slot + turn) * slot_, in.extent, channels, channels};
      const auto* next = i + 1 < branch.size() ? branch[i + 1].convolution.get() : nullptr;
      if (const auto* scales = next != nullptr ? next->input_scales() : nullptr) {
        out.bytes = reinterpret_cast<uint8_t*>(std::exchange(out.data, nullptr));
        out.quantisation = scales->View();
      }
      convolution.Run(in, {branch[i].activation}, out, threads_,
                      {.wanted = wanted != nullptr ? &masks[i] : nullptr, .next = next});
      in = out;
    }
    return in;
  }

  FeatureMap features_;
  kernels::Threads& threads_;
  int64_t slot_;
  Arena arena_;
  PixelMask passing_;
  FeatureMap scores_;
  FeatureMap box_;
  FeatureMap extras_;
};

}  // namespace

SparseHead::Result SparseHead::Run(std::span<const FeatureMap> features, int image_height,
                                   float floor, kernels::Threads& threads) const {
  const int batch = features[0].extent.batch;
  const int rows = 4 + Channels(levels[0].scores) + Channels(levels[0].extras);
  std::vector<std::vector<float>> columns(batch);

  for (size_t i = 0; i < levels.size(); ++i) {
    const conv::Extent extent = features[i].extent;
    if (extent.batch != batch ||
        features[i].channels != levels[i].box[0].convolution->shape().in_channels) {
      throw std::invalid_argument("a feature map does not fit the YOLO head");
    }
    const LevelRun run(levels[i], features[i], floor, threads);
    const auto stride = static_cast<float>(conv::CeilDiv(image_height, extent.height));
    for (int64_t pixel = 0; pixel < extent.pixels(); ++pixel) {
      if (!run.Passes(pixel)) continue;
      std::vector<float>& image = columns[conv::Position::Of(pixel, extent).image];
      image.resize(image.size() + rows);
      run.Decode(pixel, stride, *this, &image[image.size() - rows]);
      if (oriented) run.Turn(pixel, stride, std::span(image).last(rows));
    }
  }

  Result result = {.rows = rows, .anchors = least_anchors};
  for (const auto& image : columns) {
    result.anchors = std::max(result.anchors, std::ssize(image) / rows);
  }
  result.values.resize(batch * rows * result.anchors);
  for (int image = 0; image < batch; ++image) {
    float* to = &result.values[image * rows * result.anchors];
    for (int64_t anchor = 0; anchor < std::ssize(columns[image]) / rows; ++anchor) {
      for (int row = 0; row < rows; ++row) {
        to[row * result.anchors + anchor] = columns[image][anchor * rows + row];
      }
    }
  }
  return result;
}

std::vector<float> SparseHead::Result::Best(int count, float floor) const {
  constexpr int kRowSize = 6;
  const int64_t image_size = rows * anchors;
  const int64_t batch = std::ssize(values) / image_size;
  std::vector<float> best(batch * count * kRowSize);
  for (int64_t image = 0; image < batch; ++image) {
    const float* const from = &values[image * image_size];
    std::vector<std::pair<float, int64_t>> passing;  // Negated scores, so that ties go by index.
    for (int64_t i = 4 * anchors; i < image_size; ++i) {
      if (from[i] >= floor) passing.emplace_back(-from[i], i);
    }
    const int64_t kept = std::min<int64_t>(count, std::ssize(passing));
    std::ranges::partial_sort(passing, passing.begin() + kept);
    float* to = &best[image * count * kRowSize];
    for (const auto& [negated, i] : std::span(passing).first(kept)) {
      const int64_t row = i / anchors;
      for (int side = 0; side < 4; ++side) *to++ = from[side * anchors + i % anchors];
      *to++ = -negated;
      *to++ = static_cast<float>(row - 4);
    }
  }
  return best;
}

int64_t SparseHead::PackedBytes() const {
  int64_t bytes = 0;
  for (const Level& level : levels) {
    for (const Branch* branch : {&level.box, &level.scores, &level.extras}) {
      for (const Layer& layer : *branch) bytes += layer.convolution->bytes();
    }
  }
  return bytes;
}

}  // namespace boxserve::fusion
