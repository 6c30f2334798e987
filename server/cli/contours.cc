#include "server/cli/contours.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <ranges>
#include <tuple>

#include "core/api/run_lengths.h"

namespace boxserve::cli {
namespace {

// Just over the 0.71 by which the steps of a diagonal edge leave their line.
constexpr double kContourTolerance = 0.75;

// Follows the edges between a mask's pixels, with the object on the right. Pieces therefore run
// clockwise on a screen, and holes the other way.
class EdgeTracer {
 public:
  explicit EdgeTracer(const Mask& mask) : mask_(mask) {
    for (size_t run = 0; run < mask.runs.size(); ++run) {
      inside_.insert(inside_.end(), mask.runs[run], IsInsideRun(run));
    }
    inside_.resize(int64_t{mask.width} * mask.height);
    top_traced_.resize(inside_.size());
  }

  // Every loop runs along the top of some pixel.
  std::vector<Contour> Loops() {
    std::vector<Contour> loops;
    for (int y = 0; y < mask_.height; ++y) {
      for (int x = 0; x < mask_.width; ++x) {
        if (Inside(x, y) && !Inside(x, y - 1) && !top_traced_[Index(x, y)])
          loops.push_back(Trace(x, y));
      }
    }
    return loops;
  }

 private:
  struct Offset {
    int x, y;
  };
  // East, south, west and north: a step, and the pixel to the right of it.
  static constexpr std::array<Offset, 4> kSteps = {{{1, 0}, {0, 1}, {-1, 0}, {0, -1}}};
  static constexpr std::array<Offset, 4> kRight = {{{0, 0}, {-1, 0}, {-1, -1}, {0, -1}}};

  int64_t Index(int x, int y) const { return int64_t{y} * mask_.width + x; }

  bool Inside(int x, int y) const {
    return x >= 0 && y >= 0 && x < mask_.width && y < mask_.height && inside_[Index(x, y)];
  }

  Contour Trace(int x, int y) {
    const auto inside_on_right = [&](int way) {
      return Inside(x + kRight.at(way).x, y + kRight.at(way).y);
    };
    Contour corners;
    for (int way = 0; way != 0 || !top_traced_[Index(x, y)];) {
      if (way == 0) top_traced_[Index(x, y)] = true;
      x += kSteps.at(way).x;
      y += kSteps.at(way).y;
      const int left = (way + 3) % 4;
      if (inside_on_right(way) && !inside_on_right(left)) continue;
      way = inside_on_right(left) ? left : (way + 1) % 4;
      corners.push_back({1.0 * (mask_.x + x), 1.0 * (mask_.y + y)});
    }
    return corners;
  }

  const Mask& mask_;
  std::vector<bool> inside_;
  std::vector<bool> top_traced_;
};

double SquaredDistance(const Point& a, const Point& b) {
  return (a.x - b.x) * (a.x - b.x) + (a.y - b.y) * (a.y - b.y);
}

double SquaredDistanceToSegment(const Point& point, const Point& a, const Point& b) {
  const double length = SquaredDistance(a, b);
  const double along = (point.x - a.x) * (b.x - a.x) + (point.y - a.y) * (b.y - a.y);
  const double share = length > 0 ? std::clamp(along / length, 0.0, 1.0) : 0;
  return SquaredDistance(point, {std::lerp(a.x, b.x, share), std::lerp(a.y, b.y, share)});
}

// Douglas and Peucker's algorithm.
Contour Simplified(const Contour& loop) {
  Contour kept;
  std::vector<size_t> ends = {loop.size()};
  for (size_t first = 0; !ends.empty();) {
    const size_t last = ends.back();
    size_t farthest = last;
    double most = kContourTolerance * kContourTolerance;
    for (size_t i = first + 1; i < last; ++i) {
      const double distance =
          SquaredDistanceToSegment(loop[i], loop[first], loop[last % loop.size()]);
      if (distance > most) std::tie(farthest, most) = std::pair(i, distance);
    }
    if (farthest != last) {
      ends.push_back(farthest);
      continue;
    }
    kept.push_back(loop[first]);
    first = last;
    ends.pop_back();
  }
  return kept;
}

// Positive for a piece, and negative for a hole.
double SignedArea(const Contour& loop) {
  double twice = 0;
  const Point* before = &loop.back();
  for (const Point& point : loop) {
    twice += before->x * point.y - point.x * before->y;
    before = &point;
  }
  return twice / 2;
}

bool Encloses(const Contour& loop, const Point& point) {
  bool inside = false;
  const Point* before = &loop.back();
  for (const Point& corner : loop) {
    // Before they are simplified, the only edges that cross a row are upright.
    if ((before->y > point.y) != (corner.y > point.y) && corner.x > point.x) inside = !inside;
    before = &corner;
  }
  return inside;
}

// Goes out to `other` where the two are nearest, round it, and back the same way.
void Splice(Contour& contour, Contour other) {
  auto from = contour.begin();
  auto to = other.begin();
  for (auto a = contour.begin(); a != contour.end(); ++a) {
    for (auto b = other.begin(); b != other.end(); ++b) {
      if (SquaredDistance(*a, *b) < SquaredDistance(*from, *to))
        std::tie(from, to) = std::pair(a, b);
    }
  }
  std::ranges::rotate(other, to);
  other.push_back(other.front());
  other.push_back(*from);
  contour.insert(from + 1, other.begin(), other.end());
}

}  // namespace

std::vector<Contour> ContoursOf(const Mask& mask) {
  struct Loop {
    Contour exact, simple;
    double area;
  };
  std::vector<Loop> pieces;
  std::vector<Loop> holes;
  for (Contour& exact : EdgeTracer(mask).Loops()) {
    const double area = SignedArea(exact);
    if (std::abs(area) <= 1) continue;
    Contour simple = Simplified(exact);
    // Simplifying flattens what is only a pixel or two thick.
    if (std::abs(SignedArea(simple) - area) > std::abs(area) / 50) simple = exact;
    (area > 0 ? pieces : holes).push_back({std::move(exact), std::move(simple), area});
  }

  std::ranges::stable_sort(pieces, {}, &Loop::area);
  for (Loop& hole : holes) {
    // A loop ends at the top left corner of a pixel of the object.
    const Point beside = {hole.exact.back().x + 0.5, hole.exact.back().y + 0.5};
    const auto around = [&](const Loop& piece) { return Encloses(piece.exact, beside); };
    const auto smallest = std::ranges::find_if(pieces, around);
    if (smallest != pieces.end()) Splice(smallest->simple, std::move(hole.simple));
  }
  std::vector<Contour> contours;
  contours.reserve(pieces.size());
  for (Loop& piece : pieces | std::views::reverse) contours.push_back(std::move(piece.simple));
  return contours;
}

Contour JoinContours(std::vector<Contour> contours) {
  if (contours.empty()) return {};
  for (size_t i = 1; i < contours.size(); ++i) Splice(contours.front(), std::move(contours[i]));
  return std::move(contours.front());
}

}  // namespace boxserve::cli
