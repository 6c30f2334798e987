#include <gmock/gmock.h>

#include <random>

#include "core/base/error.h"
#include "core/tiling/merge.h"

namespace boxserve {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

constexpr int kInput = 640;

// What a perfect detector finds in a window: the visible part of each object that is large enough.
WindowResult Look(const Window& window, const std::vector<Box>& objects, float smallest) {
  WindowResult result{window};
  const auto clip = [](float at, int offset, int length) {
    return std::clamp<float>(at - offset, 0, length);
  };
  for (const Box& object : objects) {
    const auto [width, height] = window.size;
    const Box seen = {clip(object.x1, window.x, width), clip(object.y1, window.y, height),
                      clip(object.x2, window.x, width), clip(object.y2, window.y, height)};
    if (std::min(seen.x2 - seen.x1, seen.y2 - seen.y1) < smallest) continue;
    result.detections.push_back({.box = seen, .score = 0.5F + seen.x2 / 1e4F});
  }
  return result;
}

std::vector<std::array<float, 4>> Sorted(const std::vector<Box>& boxes) {
  std::vector<std::array<float, 4>> rows;
  rows.reserve(boxes.size());
  for (const Box& box : boxes) rows.push_back({box.x1, box.y1, box.x2, box.y2});
  std::ranges::sort(rows);
  return rows;
}

TEST(PlanTiles, CoversEveryPixelWithEqualOverlappingTilesWithinTheLimit) {
  std::minstd_rand random(1);
  for (int trial = 0; trial < 300; ++trial) {
    const Size image = {641 + static_cast<int>(random() % 9000),
                        1 + static_cast<int>(random() % 9000)};
    const auto tiles = PlanTiles(image, {}, kInput, 16);
    ASSERT_THAT(tiles.size(), ::testing::AllOf(::testing::Ge(2), ::testing::Le(16)));
    EXPECT_EQ(PlanTiles({image.height, image.width}, {}, kInput, 16).size(), tiles.size());
    const Size size = tiles[0].size;
    EXPECT_EQ(tiles[0].x + tiles[0].y, 0);
    EXPECT_EQ(tiles.back().x + size.width, image.width);
    EXPECT_EQ(tiles.back().y + size.height, image.height);
    for (size_t i = 1; i < tiles.size(); ++i) {
      EXPECT_EQ(tiles[i].size, size);
      EXPECT_LE(tiles[i].x - tiles[i - 1].x, 0.8 * size.width + 1);
      EXPECT_LE(tiles[i].y - tiles[i - 1].y, 0.8 * size.height + 1);
    }
  }
}

TEST(PlanTiles, LeavesASmallImageWholeAndRefusesBadOptions) {
  EXPECT_THAT(PlanTiles({500, 375}, {}, kInput, 64), IsEmpty());
  EXPECT_THROW(PlanTiles({4000, 3000}, {.tile_size = 100}, kInput, 64), Error);
  EXPECT_THROW(PlanTiles({100, 100}, {.tile_size = -1}, kInput, 64), Error);
  EXPECT_THROW(PlanTiles({100, 100}, {.overlap = 0.9F}, kInput, 64), Error);
}

TEST(MergeWindows, NeitherSplitsNorDoublesAnObjectOfAnySize) {
  constexpr Size kImage = {2000, 1500};
  std::minstd_rand random(2);
  const auto below = [&](int bound) { return static_cast<float>(random() % bound); };
  for (int trial = 0; trial < 200; ++trial) {
    // One large object on the left, and small ones in the cells of a grid on the right.
    std::vector<Box> objects = {{below(300), below(300), 700 + below(500), 700 + below(790)}};
    for (int cell = 0; cell < 40; ++cell) {
      const int row = cell / 5;
      const float x = 1250 + cell % 5 * 150 + below(60);
      const float y = row * 180 + below(90);
      objects.push_back({x, y, x + 20 + below(60), y + 20 + below(60)});
    }
    // The whole image is too coarse for the small ones, and every other time misses all.
    std::vector results = {Look({.size = kImage}, objects, trial % 2 == 0 ? 60 : 1e4)};
    for (const Window& tile : PlanTiles(kImage, {}, kInput, 64)) {
      results.push_back(Look(tile, objects, 4));
    }
    std::vector<Box> merged;
    for (const Detection& found : MergeWindows(results, kImage, 300).detections) {
      merged.push_back(found.box);
    }
    ASSERT_EQ(Sorted(merged), Sorted(objects)) << "trial " << trial;
  }
}

TEST(MergeWindows, ALimitKeepsTheBestWholeObjectAndNotAPieceOfAnother) {
  const WindowResult whole = {
      {0, 0, {200, 100}},
      {{.box = {10, 10, 30, 30}, .score = 0.8F}, {.box = {80, 10, 130, 60}, .score = 0.7F}}};
  const WindowResult tile = {{0, 0, {100, 100}}, {{.box = {80, 10, 100, 60}, .score = 0.9F}}};
  EXPECT_FALSE(MergeWindows({whole, tile}, {200, 100}, 2).truncated);
  const auto [merged, truncated] = MergeWindows({whole, tile}, {200, 100}, 1);
  EXPECT_TRUE(truncated);
  ASSERT_EQ(merged.size(), 1);
  EXPECT_EQ(merged[0].score, 0.8F);
}

TEST(MergeWindows, SaysWhenItLeavesSightingsOut) {
  // All are one object, so only the cap on sightings can cut anything.
  const WindowResult window = {{0, 0, {100, 100}}, {{.box = {10, 10, 30, 30}, .score = 0.8F}}};
  EXPECT_FALSE(MergeWindows(std::vector(20'000, window), {100, 100}, 10).truncated);
  EXPECT_TRUE(MergeWindows(std::vector(20'001, window), {100, 100}, 10).truncated);
}

TEST(MergeWindows, JoinsMasksAndMovesKeypoints) {
  const Detection left = {
      .box = {97, 0, 100, 1}, .score = 0.5F, .mask = Mask{97, 0, 3, 1, {0, 1, 1, 1}}};
  const Detection right = {.box = {0, 0, 4, 1},
                           .score = 0.9F,
                           .keypoints = {{1, 1}},
                           .mask = Mask{0, 0, 4, 1, {2, 1, 1}}};
  const auto merged =
      MergeWindows({{{0, 0, {100, 9}}, {left}}, {{98, 0, {100, 9}}, {right}}}, {198, 9}, 10)
          .detections;
  ASSERT_EQ(merged.size(), 1);
  EXPECT_EQ(merged[0].score, 0.9F);
  EXPECT_EQ(merged[0].keypoints.at(0).x, 99);
  EXPECT_EQ(merged[0].mask->x, 97);
  EXPECT_THAT(merged[0].mask->runs, ElementsAre(0, 1, 1, 2, 1));
}

}  // namespace
}  // namespace boxserve
