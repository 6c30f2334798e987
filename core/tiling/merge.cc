#include "core/tiling/merge.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "core/api/oriented_box.h"
#include "core/api/run_lengths.h"
#include "core/tiling/oriented.h"

namespace boxserve {
namespace {

constexpr float kSameObjectIou = 0.5F;
// A piece is boxed less exactly than a whole object, so it need only lie mostly within one.
constexpr float kPieceWithin = 0.6F;
// Detectors often stop a cut object's box a little short of the edge.
constexpr float kSeamMargin = 0.01F;
// Merging is quadratic, so only the best so many take part.
constexpr size_t kMostSightings = 20'000;

struct Sighting {
  Detection detection;
  Box view;  // The part of the image that was in sight.
  bool cut = false;
  std::vector<size_t> windows;
};

float Area(const Box& b) { return std::max(0.0F, b.x2 - b.x1) * std::max(0.0F, b.y2 - b.y1); }

Box Common(const Box& a, const Box& b) {
  return {std::max(a.x1, b.x1), std::max(a.y1, b.y1), std::min(a.x2, b.x2), std::min(a.y2, b.y2)};
}

Box Hull(const Box& a, const Box& b) {
  return {std::min(a.x1, b.x1), std::min(a.y1, b.y1), std::max(a.x2, b.x2), std::max(a.y2, b.y2)};
}

Sighting Place(Detection detection, const Window& window, size_t index, Size image) {
  const auto x = static_cast<float>(window.x);
  const auto y = static_cast<float>(window.y);
  const Box view = {x, y, x + window.size.width, y + window.size.height};
  Box& box = detection.box;
  box = {box.x1 + x, box.y1 + y, box.x2 + x, box.y2 + y};
  for (Keypoint& point : detection.keypoints) point = {point.x + x, point.y + y, point.score};
  if (detection.mask) {
    detection.mask->x += window.x;
    detection.mask->y += window.y;
  }
  if (detection.oriented_box) {
    detection.oriented_box->center_x += x;
    detection.oriented_box->center_y += y;
    box = HullWithin(*detection.oriented_box, image);  // It was clipped to the window.
  }
  const float margin = kSeamMargin * std::max(window.size.width, window.size.height);
  const bool cut = (view.x1 > 0 && box.x1 < view.x1 + margin) ||
                   (view.y1 > 0 && box.y1 < view.y1 + margin) ||
                   (view.x2 < image.width && box.x2 > view.x2 - margin) ||
                   (view.y2 < image.height && box.y2 > view.y2 - margin);
  return {std::move(detection), view, cut, {index}};
}

// Two sightings are compared only where both could see. Within one window the model's own NMS has
// already decided, so whole objects there are never merged.
bool SameObject(const Sighting& kept, const Sighting& other, bool across_classes) {
  if (!across_classes && kept.detection.class_id != other.detection.class_id) return false;
  const Box view = Common(kept.view, other.view);
  const Box a = Common(kept.detection.box, view);
  const Box b = Common(other.detection.box, view);
  if (Area(Common(a, b)) <= 0 || kept.windows == other.windows) return false;
  // Diagonal neighbours have much the same hull, and nothing in common.
  const auto& turned_a = kept.detection.oriented_box;
  const auto& turned_b = other.detection.oriented_box;
  const auto [first, second, shared] = turned_a && turned_b
                                           ? OverlapWithin(view, *turned_a, *turned_b)
                                           : Overlap{Area(a), Area(b), Area(Common(a, b))};
  if (other.cut && !kept.cut) return shared > kPieceWithin * second;
  return shared > kSameObjectIou * (first + second - shared);
}

Mask Union(const Mask& a, const Mask& b) {
  Mask both{.x = std::min(a.x, b.x), .y = std::min(a.y, b.y)};
  both.width = std::max(a.x + a.width, b.x + b.width) - both.x;
  both.height = std::max(a.y + a.height, b.y + b.height) - both.y;
  std::vector<bool> pixels(int64_t{both.width} * both.height);
  for (const Mask* mask : {&a, &b}) {
    int64_t end = 0;
    for (size_t run = 0; run < mask->runs.size(); ++run) {
      const int64_t begin = end;
      end += mask->runs[run];
      if (!IsInsideRun(run)) continue;
      for (int64_t i = begin; i < end; ++i) {
        const int64_t row = mask->y - both.y + i / mask->width;
        const int64_t column = mask->x - both.x + i % mask->width;
        pixels[row * both.width + column] = true;
      }
    }
  }
  for (const bool inside : pixels) AppendRun(both.runs, inside, 1);
  return both;
}

void Join(Sighting& kept, const Sighting& piece, Size image) {
  kept.detection.box = Hull(kept.detection.box, piece.detection.box);
  if (auto& turned = kept.detection.oriented_box; turned && piece.detection.oriented_box) {
    turned = Enclosing(*turned, *piece.detection.oriented_box);
    kept.detection.box = HullWithin(*turned, image);
  }
  if (piece.detection.score > kept.detection.score) {
    kept.detection.score = piece.detection.score;
    kept.detection.class_id = piece.detection.class_id;
  }
  if (kept.detection.mask && piece.detection.mask) {
    kept.detection.mask = Union(*kept.detection.mask, *piece.detection.mask);
  }
  kept.view = Hull(kept.view, piece.view);
  kept.windows.insert(kept.windows.end(), piece.windows.begin(), piece.windows.end());
}

}  // namespace

Merged MergeWindows(std::vector<WindowResult> results, Size image, int max_detections,
                    bool across_classes) {
  std::vector<Sighting> sightings;
  for (size_t i = 0; i < results.size(); ++i) {
    for (Detection& detection : results[i].detections) {
      sightings.push_back(Place(std::move(detection), results[i].window, i, image));
    }
  }
  std::ranges::stable_sort(sightings, {}, [](const Sighting& s) { return -s.detection.score; });
  const bool too_many_sightings = sightings.size() > kMostSightings;
  sightings.resize(std::min(sightings.size(), kMostSightings));
  std::ranges::stable_partition(sightings, [](const Sighting& s) { return !s.cut; });

  std::vector<Sighting> kept;
  for (Sighting& sighting : sightings) {
    const auto match = [&] {
      return std::ranges::find_if(
          kept, [&](const auto& k) { return SameObject(k, sighting, across_classes); });
    };
    // A piece may be the link between two that were kept apart, so a joined one looks again.
    auto same = match();
    for (; same != kept.end() && same->cut; same = match()) {
      Join(*same, sighting, image);
      sighting = std::move(*same);
      kept.erase(same);
    }
    if (same == kept.end()) kept.push_back(std::move(sighting));
  }

  std::vector<Detection> merged;
  merged.reserve(kept.size());
  for (Sighting& sighting : kept) merged.push_back(std::move(sighting.detection));
  std::ranges::stable_sort(merged, std::greater(), &Detection::score);
  merged.resize(std::min<size_t>(merged.size(), max_detections));
  return {.detections = std::move(merged),
          .truncated = too_many_sightings || std::cmp_greater(kept.size(), max_detections)};
}

}  // namespace boxserve
