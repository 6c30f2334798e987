#include "core/families/geometry.h"

#include <gmock/gmock.h>

#include <array>
#include <cmath>
#include <limits>

#include "core/base/error.h"
#include "core/families/masks.h"
#include "core/families/probe.h"

namespace boxserve {
namespace {

using ::testing::ElementsAre;

TEST(Letterbox, PadsToTheStrideWithTheOddPixelBelow) {
  const Size shape = LetterboxShape({640, 427}, {640, 640}, 32);
  EXPECT_EQ(shape, (Size{640, 448}));
  const auto window = LetterboxPlacement({640, 427}, {640, 640}, shape);
  EXPECT_EQ(window.size, (Size{640, 427}));
  EXPECT_EQ(window.top, 10);
  EXPECT_EQ(LetterboxShape({640, 427}, {640, 640}, 0), (Size{640, 640}));
}

TEST(Letterbox, RoundsHalvesToEvenAndNeverToNothing) {
  const auto height = [](Size image) {
    return LetterboxPlacement(image, {640, 640}, {640, 640}).size.height;
  };
  EXPECT_EQ(height({1280, 721}), 360);
  EXPECT_EQ(height({1280, 723}), 362);
  EXPECT_EQ(height({50'000, 1}), 1);
}

TEST(ShortestEdge, EachLibraryRoundsItsOwnWay) {
  const ShortestEdge sizing;
  EXPECT_EQ(sizing.LikeDetectron2({640, 480}), (Size{1067, 800}));
  EXPECT_EQ(sizing.LikeTransformers({640, 480}), (Size{1066, 800}));
  EXPECT_EQ(sizing.LikeDetectron2({500, 2000}), (Size{333, 1333}));
  EXPECT_EQ((ShortestEdge{.min_size = 0}.LikeDetectron2({5, 7})), (Size{5, 7}));
  EXPECT_THROW(ShortestEdge{.min_size = 0}.LikeTransformers({5000, 4000}), Error);
}

TEST(Mapping, UndoesPaddingAndScaleAndClips) {
  const Mapping mapping = {{.size = {100, 50}, .left = 0, .top = 7}, {400, 201}};
  const std::array corners = {-3.0F, 32.0F, std::numeric_limits<float>::quiet_NaN(), 60.0F};
  const Box box = mapping(corners.data());
  EXPECT_EQ(box.x1, 0);
  EXPECT_FLOAT_EQ(box.y1, 100.5F);
  EXPECT_EQ(box.x2, 0);
  EXPECT_EQ(box.y2, 201);
}

TEST(Masks, AreRunsWithinTheBox) {
  const std::array<float, 4> values = {1, -1, -1, -1};
  const Mapping same = {{.size = {8, 8}}, {8, 8}};
  const Mask mask = RasteriseMask({values.data(), {2, 2}, {8, 8}}, same, {0.5F, 0, 5.5F, 2});
  EXPECT_THAT((std::array{mask.x, mask.y, mask.width, mask.height}), ElementsAre(1, 0, 5, 2));
  EXPECT_THAT(mask.runs, ElementsAre(0, 3, 2, 3, 2));
}

TEST(SameDetections, AllowsRoundingAndReorderingOnly) {
  const Detection a = {{1, 2, 30, 40}, 0.5F};
  const Detection b = {{5, 6, 70, 80}, 0.5F, 0, "", {{9, 9}}};
  EXPECT_TRUE(SameDetections({b, {{1.01F, 2, 30, 40}, 0.5001F}}, {a, b}));
  EXPECT_FALSE(SameDetections({a}, {a, b}));
  EXPECT_FALSE(SameDetections({a, a}, {a, b}));
  EXPECT_FALSE(SameDetections({{{2, 2, 30, 40}, 0.5F}}, {a}));
  EXPECT_FALSE(SameDetections({{b.box, 0.5F, 0, "", {{9, 10}}}}, {b}));
}

TEST(Deviation, IsRelativeAndNeverPassesOnNothing) {
  using Tensors = std::vector<std::vector<float>>;
  EXPECT_EQ(Deviation(Tensors{{-1, 1, -1, 2}, {1000}}, Tensors{{-1, 1, -1, 1}, {1000}}), 0.5);
  EXPECT_GT(Deviation(Tensors{{-9, -11}}, Tensors{{-11, -9}}), 1) << "a bias must hide nothing";
  EXPECT_EQ(Deviation(Tensors{{0, 0}, {}}, Tensors{{0, 0}, {}}), std::nullopt);
  EXPECT_TRUE(std::isinf(*Deviation(Tensors{{std::nanf("")}}, Tensors{{1}})));
  EXPECT_TRUE(std::isinf(*Deviation(Tensors{{1}}, Tensors{{1, 2}})));
}

}  // namespace
}  // namespace boxserve
