#include "core/tiling/oriented.h"

#include <numbers>
#include <span>
#include <vector>

#include "core/api/oriented_box.h"

namespace boxserve {
namespace {

// Convex, and clockwise on a screen.
using Polygon = std::vector<Point>;

// Twice the area of the triangle. It is positive if `point` is on the inner side of the edge.
double SideOf(Point from, Point to, Point point) {
  return (to.x - from.x) * (point.y - from.y) - (to.y - from.y) * (point.x - from.x);
}

double AreaOf(const Polygon& polygon) {
  double twice = 0;
  for (size_t i = 2; i < polygon.size(); ++i)
    twice += SideOf(polygon[0], polygon[i - 1], polygon[i]);
  return twice / 2;
}

// Sutherland and Hodgman's clipping: each edge of the rectangle cuts off what lies beyond it.
Polygon Clipped(Polygon polygon, const std::array<Point, 4>& rectangle) {
  Polygon rest;
  for (size_t edge = 0; edge < rectangle.size(); ++edge) {
    const Point from = rectangle.at(edge);
    const Point to = rectangle.at((edge + 1) % rectangle.size());
    rest.clear();
    for (size_t i = 0; i < polygon.size(); ++i) {
      const Point a = polygon[i];
      const Point b = polygon[(i + 1) % polygon.size()];
      const double side_a = SideOf(from, to, a);
      const double side_b = SideOf(from, to, b);
      if (side_a > 0) rest.push_back(a);
      if ((side_a > 0) == (side_b > 0)) continue;
      const double share = side_a / (side_a - side_b);
      rest.push_back({a.x + share * (b.x - a.x), a.y + share * (b.y - a.y)});
    }
    polygon.swap(rest);
  }
  return polygon;
}

OrientedBox EnclosingAt(double angle, std::span<const Point> points) {
  const double cosine = std::cos(angle);
  const double sine = std::sin(angle);
  const auto along = [&](Point p) { return p.x * cosine + p.y * sine; };
  const auto across = [&](Point p) { return p.y * cosine - p.x * sine; };
  const auto [first, last] = std::ranges::minmax(points, {}, along);
  const auto [top, bottom] = std::ranges::minmax(points, {}, across);
  const Point middle = {(along(first) + along(last)) / 2, (across(top) + across(bottom)) / 2};
  return {static_cast<float>(middle.x * cosine - middle.y * sine),
          static_cast<float>(middle.x * sine + middle.y * cosine),
          static_cast<float>(along(last) - along(first)),
          static_cast<float>(across(bottom) - across(top)), static_cast<float>(angle)};
}

}  // namespace

Overlap OverlapWithin(const Box& view, const OrientedBox& first, const OrientedBox& second) {
  const std::array<Point, 4> frame = {
      {{view.x1, view.y1}, {view.x2, view.y1}, {view.x2, view.y2}, {view.x1, view.y2}}};
  const auto in_view = [&](const OrientedBox& box) {
    const std::array corners = CornersOf(box);
    return Clipped({corners.begin(), corners.end()}, frame);
  };
  const Polygon seen = in_view(first);
  return {AreaOf(seen), AreaOf(in_view(second)), AreaOf(Clipped(seen, CornersOf(second)))};
}

OrientedBox Enclosing(const OrientedBox& first, const OrientedBox& second) {
  std::array<Point, 8> points;
  std::ranges::copy(CornersOf(second), std::ranges::copy(CornersOf(first), points.begin()).out);
  // The smallest has a side through two of the points.
  OrientedBox best = EnclosingAt(first.angle, points);
  for (size_t i = 0; i < points.size(); ++i) {
    for (size_t j = 0; j < i; ++j) {
      const Point a = points.at(i);
      const Point b = points.at(j);
      const double turn = std::atan2(b.y - a.y, b.x - a.x) - first.angle;
      const OrientedBox box =
          EnclosingAt(first.angle + std::remainder(turn, std::numbers::pi / 2), points);
      if (box.width * box.height < best.width * best.height) best = box;
    }
  }
  return best;
}

}  // namespace boxserve
