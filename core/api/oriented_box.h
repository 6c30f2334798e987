#pragma once

#include <algorithm>
#include <array>
#include <cmath>

#include "core/api/detection.h"
#include "core/api/size.h"

namespace boxserve {

struct Point {
  double x = 0, y = 0;
};

// Clockwise on a screen, from the one that is at the top left when the angle is 0.
inline std::array<Point, 4> CornersOf(const OrientedBox& box) {
  const double cosine = std::cos(double{box.angle});
  const double sine = std::sin(double{box.angle});
  const auto corner = [&](double along, double across) {
    return Point{box.center_x + along * box.width * cosine - across * box.height * sine,
                 box.center_y + along * box.width * sine + across * box.height * cosine};
  };
  return {corner(-0.5, -0.5), corner(0.5, -0.5), corner(0.5, 0.5), corner(-0.5, 0.5)};
}

// The upright rectangle around it, clipped to the image.
inline Box HullWithin(const OrientedBox& box, Size image) {
  const std::array corners = CornersOf(box);
  const auto [left, right] = std::ranges::minmax(corners, {}, &Point::x);
  const auto [top, bottom] = std::ranges::minmax(corners, {}, &Point::y);
  const auto clip = [](double at, int length) {
    return static_cast<float>(std::clamp<double>(at, 0, length));
  };
  return {clip(left.x, image.width), clip(top.y, image.height), clip(right.x, image.width),
          clip(bottom.y, image.height)};
}

}  // namespace boxserve
