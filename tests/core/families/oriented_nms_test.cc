#include "core/families/yolo/oriented_nms.h"

#include <gmock/gmock.h>

#include <cmath>
#include <numbers>
#include <random>

namespace boxserve {
namespace {

// The density of the normal distribution that has the box's mean and variances.
double DensityOf(const OrientedBox& box, double x, double y) {
  const double dx = x - box.center_x;
  const double dy = y - box.center_y;
  const double along = (dx * std::cos(box.angle) + dy * std::sin(box.angle)) / box.width;
  const double across = (dy * std::cos(box.angle) - dx * std::sin(box.angle)) / box.height;
  return std::exp(-6 * (along * along + across * across)) * 6 /
         (std::numbers::pi * box.width * box.height);
}

// One minus the Hellinger distance, by its definition.
float IouByIntegration(const OrientedBox& a, const OrientedBox& b) {
  double coefficient = 0;
  for (int y = -80; y <= 80; ++y) {
    for (int x = -80; x <= 80; ++x)
      coefficient += std::sqrt(DensityOf(a, x, y) * DensityOf(b, x, y));
  }
  return static_cast<float>(1 - std::sqrt(1 - coefficient));
}

std::vector<float> ScoresKept(const std::vector<OrientedCandidate>& ranked, float iou,
                              size_t most = 100) {
  std::vector<float> scores;
  for (const auto& kept : SuppressOriented(ranked, iou, most)) scores.push_back(kept.score);
  return scores;
}

TEST(SuppressOriented, TheThresholdIsOneMinusTheHellingerDistance) {
  std::minstd_rand random(3);
  const auto between = [&](float low, float high) {
    return std::uniform_real_distribution(low, high)(random);
  };
  const auto any_box = [&] {
    return OrientedBox{between(-8, 8), between(-8, 8), between(5, 50), between(5, 25),
                       between(-4, 4)};
  };
  for (int trial = 0; trial < 40; ++trial) {
    const std::vector<OrientedCandidate> pair = {{any_box(), 2}, {any_box(), 1}};
    const float iou = IouByIntegration(pair[0].box, pair[1].box);
    EXPECT_EQ(ScoresKept(pair, iou * 0.99F).size(), 1) << iou;
    EXPECT_EQ(ScoresKept(pair, iou * 1.01F).size(), 2) << iou;
  }
}

TEST(SuppressOriented, ADroppedBoxStillDropsOthersOfItsClass) {
  const auto at = [](float x) { return OrientedBox{x, 0, 40, 10, 0}; };
  EXPECT_THAT(ScoresKept({{at(0), 4}, {at(16), 2}}, 0.7F), testing::ElementsAre(4, 2));
  const std::vector<OrientedCandidate> chain = {{at(0), 4}, {at(8), 3}, {at(16), 2}, {at(0), 1, 7}};
  EXPECT_THAT(ScoresKept(chain, 0.7F), testing::ElementsAre(4, 1));
  EXPECT_THAT(ScoresKept(chain, 0.7F, 1), testing::ElementsAre(4));
}

TEST(SuppressOriented, AThresholdOfOneOrABoxWithNoAreaDropsNothing) {
  const OrientedBox box = {5, 5, 40, 10, 1};
  EXPECT_EQ(ScoresKept({{box, 2}, {box, 1}}, 1).size(), 2);
  EXPECT_EQ(ScoresKept({{{5, 5, 40, 0, 1}, 3}, {box, 2}, {{5, 5, 0, 0, 0}, 1}}, 0).size(), 3);
}

}  // namespace
}  // namespace boxserve
