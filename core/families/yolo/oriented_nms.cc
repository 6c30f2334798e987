#include "core/families/yolo/oriented_nms.h"

#include <algorithm>
#include <cmath>
#include <map>

namespace boxserve {
namespace {

// The normal distribution with the mean and covariance of a box's points.
struct Gaussian {
  explicit Gaussian(const OrientedBox& box) : x(box.center_x), y(box.center_y) {
    const double along = double{box.width} * box.width / 12;
    const double across = double{box.height} * box.height / 12;
    const double cosine = std::cos(double{box.angle});
    const double sine = std::sin(double{box.angle});
    xx = along * cosine * cosine + across * sine * sine;
    yy = along * sine * sine + across * cosine * cosine;
    xy = (along - across) * cosine * sine;
    widest = std::max(along, across);
    root_determinant = std::sqrt(along * across);
  }

  double x, y;
  double widest = 0;  // The variance along the longer side.
  double xx = 0, yy = 0, xy = 0;
  double root_determinant = 0;
};

// Probabilistic IoU is 1 - sqrt(1 - exp(-distance)), for the Bhattacharyya distance. So a threshold
// on one is a threshold on the other. Ultralytics' epsilon is what keeps it finite at 0.
double DistanceAt(float iou) {
  constexpr double kEpsilon = 1e-7;
  return -std::log(1 + kEpsilon - (1.0 - iou) * (1.0 - iou));
}

bool AreNearerThan(double distance, const Gaussian& a, const Gaussian& b) {
  const double dx = a.x - b.x;
  const double dy = a.y - b.y;
  // Most pairs are too far apart, whichever way they are turned.
  if (dx * dx + dy * dy >= 4 * distance * (a.widest + b.widest)) return false;
  const double xx = a.xx + b.xx;
  const double yy = a.yy + b.yy;
  const double xy = a.xy + b.xy;
  const double determinant = xx * yy - xy * xy;
  const double by_place = (xx * dy * dy + yy * dx * dx - 2 * xy * dx * dy) / (4 * determinant);
  if (by_place >= distance) return false;
  const double by_shape = std::log(determinant / (4 * a.root_determinant * b.root_determinant)) / 2;
  return by_place + by_shape < distance;
}

}  // namespace

std::vector<OrientedCandidate> SuppressOriented(std::span<const OrientedCandidate> ranked,
                                                float iou_threshold, size_t most) {
  const double distance = DistanceAt(iou_threshold);
  std::map<int, std::vector<Gaussian>> better_by_class;
  std::vector<OrientedCandidate> kept;
  for (const OrientedCandidate& candidate : ranked) {
    if (kept.size() == most) break;
    const Gaussian own(candidate.box);
    std::vector<Gaussian>& better = better_by_class[candidate.class_id];
    const auto overlaps = [&](const Gaussian& other) {
      return AreNearerThan(distance, own, other);
    };
    const bool has_area = own.root_determinant > 0;
    if (!has_area || std::ranges::none_of(better, overlaps)) kept.push_back(candidate);
    if (has_area) better.push_back(own);
  }
  return kept;
}

}  // namespace boxserve
