#include "core/tiling/oriented.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <complex>
#include <numbers>
#include <random>

#include "core/tiling/merge.h"

namespace boxserve {
namespace {

// The oracles here look at points one by one, and share no geometry with the code.
using Place = std::complex<float>;

Place CentreOf(const OrientedBox& box) { return {box.center_x, box.center_y}; }

bool Covers(const OrientedBox& box, Place place) {
  const Place own = (place - CentreOf(box)) * std::polar(1.0F, -box.angle);
  return std::abs(own.real()) <= box.width / 2 && std::abs(own.imag()) <= box.height / 2;
}

// What a perfect detector finds of a ship: the box, at the ship's angle, around what is in sight.
std::optional<Detection> SightingOf(const OrientedBox& ship, const Window& window) {
  constexpr int kAlong = 250;  // Steps shorter than the margin within which a box counts as cut.
  constexpr int kAcross = 6;
  const Place heading = std::polar(1.0F, ship.angle);
  const Place centre = CentreOf(ship) - Place(window.x, window.y);
  Box seen = {INFINITY, INFINITY, -INFINITY, -INFINITY};
  const float reach = ship.width;
  if (centre.real() < -reach || centre.real() > window.size.width + reach) return std::nullopt;
  for (int i = 0; i <= kAlong; ++i) {
    for (int j = 0; j <= kAcross; ++j) {
      const float along = (1.0F * i / kAlong - 0.5F) * ship.width;
      const float across = (1.0F * j / kAcross - 0.5F) * ship.height;
      const Place at = centre + Place(along, across) * heading;
      if (at.real() < 0 || at.real() > window.size.width) continue;
      if (at.imag() < 0 || at.imag() > window.size.height) continue;
      seen = {std::min(seen.x1, along), std::min(seen.y1, across), std::max(seen.x2, along),
              std::max(seen.y2, across)};
    }
  }
  if (std::min(seen.x2 - seen.x1, seen.y2 - seen.y1) < 8) return std::nullopt;
  const Place middle = centre + Place(seen.x1 + seen.x2, seen.y1 + seen.y2) / 2.0F * heading;
  return Detection{.score = 0.5F + middle.real() / 1e4F,
                   .oriented_box = OrientedBox{middle.real(), middle.imag(), seen.x2 - seen.x1,
                                               seen.y2 - seen.y1, ship.angle}};
}

constexpr Size kHarbour = {2000, 1500};

std::vector<Detection> Survey(const std::vector<OrientedBox>& ships, bool whole_image_too) {
  std::vector<Window> windows = PlanTiles(kHarbour, {}, 640, 64);
  if (whole_image_too) windows.push_back({.size = kHarbour});
  std::vector<WindowResult> results;
  for (const Window& window : windows) {
    results.push_back({window});
    for (const OrientedBox& ship : ships) {
      if (auto seen = SightingOf(ship, window)) results.back().detections.push_back(*seen);
    }
  }
  return MergeWindows(results, kHarbour, 300).detections;
}

TEST(OrientedGeometry, AreasAreThoseOfCountingPoints) {
  std::minstd_rand random(4);
  const auto below = [&](int bound) { return static_cast<float>(random() % bound); };
  const auto any_box = [&] {
    return OrientedBox{30 + below(40), 30 + below(40), below(90), below(50), below(16) / 2 - 4};
  };
  for (int trial = 0; trial < 60; ++trial) {
    const OrientedBox a = any_box();
    const OrientedBox b = trial % 10 == 0 ? a : any_box();
    Overlap counted;
    for (int y = 40; y < 160; ++y) {
      for (int x = 20; x < 180; ++x) {
        const Place place = Place(x + 0.37F, y + 0.37F) / 2.0F;
        counted.first += Covers(a, place) ? 0.25 : 0;
        counted.second += Covers(b, place) ? 0.25 : 0;
        counted.shared += Covers(a, place) && Covers(b, place) ? 0.25 : 0;
      }
    }
    const Overlap overlap = OverlapWithin({10, 20, 90, 80}, a, b);
    EXPECT_NEAR(overlap.first, counted.first, 12) << trial;
    EXPECT_NEAR(overlap.second, counted.second, 12) << trial;
    EXPECT_NEAR(overlap.shared, counted.shared, 12) << trial;
  }
}

TEST(OrientedGeometry, PiecesAreEnclosedAlongTheWholeWhateverTheirOwnAngles) {
  // Two squares that touch a diagonal band, of which the first is turned against it.
  constexpr float kQuarter = std::numbers::pi_v<float> / 4;
  const OrientedBox whole = Enclosing({0, 0, 10, 10, 0.1F}, {100, 100, 20, 20, kQuarter});
  EXPECT_NEAR(whole.angle, kQuarter, 0.05);
  EXPECT_NEAR(whole.width, 141.4 + 10 + 7, 1);
  EXPECT_NEAR(whole.height, 20, 1);
}

TEST(MergeWindows, ShipsMooredSideBySideAreEachFoundOnceAndWhole) {
  std::minstd_rand random(5);
  const auto below = [&](int bound) { return static_cast<float>(random() % bound); };
  for (int trial = 0; trial < 150; ++trial) {
    // Every third time they are longer than a tile.
    const float length = trial % 3 == 0 ? 700 + below(300) : 100 + below(300);
    const float angle = below(314) / 100 - 0.785F;
    const Place pier(700 + below(600), 680 + below(140));
    std::vector<OrientedBox> ships;
    for (int berth = -4; berth <= 4; ++berth) {
      const Place centre = pier + Place(below(20), berth * 32.0F) * std::polar(1.0F, angle);
      ships.push_back({centre.real(), centre.imag(), length, 30, angle});
    }
    const std::vector<Detection> found = Survey(ships, trial % 2 == 0);
    ASSERT_EQ(found.size(), ships.size()) << "trial " << trial;
    for (const OrientedBox& ship : ships) {
      const auto is_it = [&](const Detection& one) {
        const OrientedBox box = one.oriented_box.value_or(OrientedBox());
        const float across = length * std::abs(std::cos(angle)) + 30 * std::abs(std::sin(angle));
        return std::abs(CentreOf(box) - CentreOf(ship)) < 1 && std::abs(box.width - length) < 1 &&
               std::abs(box.height - 30) < 1 && std::abs(box.angle - angle) < 0.01 &&
               std::abs(one.box.x2 - one.box.x1 - across) < 2;
      };
      ASSERT_EQ(std::ranges::count_if(found, is_it), 1) << "trial " << trial;
    }
  }
}

}  // namespace
}  // namespace boxserve
