#include <gtest/gtest.h>

#include <limits>

#include "tests/core/tracking/scene.h"

namespace boxserve::test {
namespace {

Shift ShiftBetween(const Image& before, const Image& now, const std::vector<Box>& objects = {}) {
  return BackgroundShift(MakeThumbnail(before), MakeThumbnail(now), now.size, objects);
}

TEST(CameraMotion, IsFoundToAFractionOfAThumbnailsPixel) {
  for (const Size size : {Size{480, 360}, Size{270, 480}}) {
    const Image before = Ground(size);
    for (const Shift camera : {Shift{0, 0}, {3, 0}, {-7, 2}, {22, -13}, {-52, 0}, {0, 34}}) {
      const Shift found = ShiftBetween(before, Ground(size, camera));
      EXPECT_NEAR(found.x, -camera.x, 1.5) << size.width;
      EXPECT_NEAR(found.y, -camera.y, 1.5) << size.width;
    }
  }
}

TEST(CameraMotion, IsNotThatOfALargeObject) {
  const Size size = {480, 360};
  const auto with_lorry_at = [&](int left) {
    const Image frame = Ground(size);
    const Image lorry = Ground(size, {1000.0F - left, 500});
    for (int y = 60; y < 330; ++y) {
      const int start = (y * size.width + left) * 3;
      std::copy_n(&lorry.rgb[start], 340 * 3, &frame.rgb[start]);
    }
    return frame;
  };
  EXPECT_NEAR(ShiftBetween(with_lorry_at(60), with_lorry_at(90)).x, 30, 1.5);
  EXPECT_NEAR(ShiftBetween(with_lorry_at(60), with_lorry_at(90), {{90, 60, 430, 330}}).x, 0, 0.5);
}

TEST(CameraMotion, IsZeroAcrossACutAndOnAPlainWall) {
  const Size size = {480, 360};
  const Shift cut = ShiftBetween(Ground(size), Ground(size, {1500, 900}));
  EXPECT_EQ(std::hypot(cut.x, cut.y), 0);
  const Image wall = Image::Allocate(size);
  std::fill_n(wall.rgb.get(), wall.bytes(), 90);
  const Shift plain = ShiftBetween(wall, wall);
  EXPECT_EQ(std::hypot(plain.x, plain.y), 0);
}

TEST(Appearance, TellsColorsAndTheirOrderApartButNotASlightChangeOfLight) {
  const auto dressed = [](Color top, Color bottom) {
    const Image image = Ground({64, 64});
    Paint(image,
          {{.x = 9, .y = 9, .color = top}, {.x = 9, .y = 29, .color = bottom, .height = 20}});
    return Appearance(image, {9, 9, 29, 49});
  };
  const Appearance one = dressed(kRed, kBlue);
  EXPECT_NEAR(one.DistanceTo(one), 0, 0.002);
  EXPECT_LT(one.DistanceTo(dressed({210, 46, 44}, {44, 66, 208})), 0.15);
  EXPECT_GT(one.DistanceTo(dressed(kBlue, kRed)), 0.7);
}

TEST(Observe, ReadsNothingOutsideAnImageOfAnySize) {
  constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
  for (const Size size : {Size{1, 1}, {2, 700}, {700, 1}, {95, 33}, {97, 49}}) {
    const Image image = Ground(size);
    Response response = {.image_size = size};
    for (const Box box : {Box{-50, -50, 1e30F, 1e30F}, {5, 5, 5, 5}, {kNan, 0, 1, kNan}}) {
      response.detections.push_back({.box = box, .score = 1});
    }
    const Observation seen = Observe(image, {}, response);
    EXPECT_EQ(seen.appearances.size(), 3);
    EXPECT_NEAR(ShiftBetween(image, image).x, 0, 0.5);
  }
}

TEST(Observe, SetsTheWeakApartAndSaysTruncatedOnlyOfTheStrong) {
  const Image image = Ground({64, 64});
  for (const float min_score : {0.5F, 0.2F}) {
    Response response = Paint(image, {{.score = 0.9F}, {.score = 0.3F}});
    response.truncated = true;
    const Observation seen = Observe(image, {.min_score = min_score}, response);
    EXPECT_EQ(seen.weak.size(), min_score > 0.3F ? 1 : 0);
    EXPECT_EQ(response.detections.size() + seen.weak.size(), 2);
    EXPECT_EQ(response.truncated, seen.weak.empty());
  }
}

TEST(WithWeakDetections, GoesNoLowerThanTheModelCan) {
  const auto floor_of = [](float min_score, float baked) {
    const ModelSpec spec = {.min_score = min_score, .lowest_min_score = baked};
    return WithWeakDetections(ResolveParams({}, spec), {}, spec).min_score;
  };
  EXPECT_EQ(floor_of(0.5F, 0), 0.1F);
  EXPECT_EQ(floor_of(0.5F, 0.25F), 0.25F);
  EXPECT_EQ(floor_of(0.02F, 0), 0.02F);
}

}  // namespace
}  // namespace boxserve::test
