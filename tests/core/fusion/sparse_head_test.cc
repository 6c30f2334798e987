#include "core/fusion/sparse_head.h"

#include <gtest/gtest.h>

#include <complex>
#include <numbers>

#include "tests/kernels/conv/oracle.h"

namespace boxserve::fusion {
namespace {

using conv::Activation;
using conv::oracle::Layer;
using conv::oracle::Map;
using Column = std::vector<float>;

constexpr int kBins = 6;
constexpr int kClasses = 5;
constexpr int kExtras = 6;
constexpr int kImageHeight = 160;

double Sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

// By the size of a keypoint.
class SparseHeadTest : public testing::TestWithParam<int> {
 protected:
  SparseHeadTest() {
    head_.keypoint_size = GetParam();
    for (const int stride : {8, 16}) {
      const Map& in = features_.emplace_back(
          Map::Random(random_, {2, kImageHeight / stride, 208 / stride}, 12));
      SparseHead::Level& level = head_.levels.emplace_back();
      const Map box = AddBranch(in, 4 * kBins, level.box);
      const Map scores = AddBranch(in, kClasses, level.scores);
      const Map extras = AddBranch(in, kExtras, level.extras);
      for (int64_t i = 0; i < in.extent.pixels(); ++i) {
        const conv::Position at = conv::Position::Of(i, in.extent);
        expected_[at.image].push_back(Decode(box, scores, extras, at, stride));
      }
    }
  }

  Map AddBranch(Map map, int channels, SparseHead::Branch& branch) {
    for (int i = 0; i < 3; ++i) {
      const Layer layer(random_, map.channels, i < 2 ? 10 : channels, i < 2 ? 3 : 1);
      branch.push_back({layer.Pack(), i < 2 ? Activation::kSilu : Activation::kNone});
      map = Activated(layer(map), branch.back().activation);
    }
    return map;
  }

  static Column Decode(const Map& box, const Map& scores, const Map& extras, conv::Position at,
                       double stride) {
    const auto side = [&](int index) {
      double total = 0;
      double mean = 0;
      for (int bin = 0; bin < kBins; ++bin) {
        const double weight = std::exp(box.At(at.image, at.y, at.x, index * kBins + bin));
        total += weight;
        mean += bin * weight;
      }
      return mean / total;
    };
    std::vector<double> column = {(at.x + 0.5 + (side(2) - side(0)) / 2) * stride,
                                  (at.y + 0.5 + (side(3) - side(1)) / 2) * stride,
                                  (side(0) + side(2)) * stride, (side(1) + side(3)) * stride};
    for (int c = 0; c < kClasses; ++c) {
      column.push_back(Sigmoid(scores.At(at.image, at.y, at.x, c)));
    }
    for (int c = 0; c < kExtras; ++c) column.push_back(extras.At(at.image, at.y, at.x, c));
    for (int c = 0; GetParam() > 0 && c < kExtras; c += GetParam()) {
      double* point = &column[4 + kClasses + c];
      point[0] = (2 * point[0] + at.x) * stride;
      point[1] = (2 * point[1] + at.y) * stride;
      if (GetParam() == 3) point[2] = Sigmoid(point[2]);
    }
    return {column.begin(), column.end()};
  }

  std::vector<Column> Columns(int image, float floor, int threads = 1) {
    const std::vector views = {features_[0].View(), features_[1].View()};
    const auto result = head_.Run(views, kImageHeight, floor, conv::oracle::Threads(threads));
    std::vector<Column> columns(result.anchors);
    for (int64_t i = 0; i < result.rows * result.anchors; ++i) {
      columns[i % result.anchors].push_back(
          result.values[image * result.rows * result.anchors + i]);
    }
    return columns;
  }

  static float Score(const Column& column) {
    return *std::max_element(column.begin() + 4, column.begin() + 4 + kClasses);
  }

  std::mt19937 random_{2};
  SparseHead head_;
  std::vector<Map> features_;
  std::vector<Column> expected_[2];
};

TEST_P(SparseHeadTest, WithoutAFloorEveryAnchorIsDecoded) {
  for (const int image : {0, 1}) {
    const std::vector<Column> columns = Columns(image, 0);
    ASSERT_EQ(columns.size(), expected_[image].size());
    for (size_t i = 0; i < columns.size(); ++i) {
      ASSERT_EQ(columns[i].size(), expected_[image][i].size());
      for (size_t row = 0; row < columns[i].size(); ++row) {
        ASSERT_NEAR(columns[i][row], expected_[image][i][row], 5e-4) << i << ", " << row;
      }
    }
  }
}

TEST_P(SparseHeadTest, AnAngleTurnsEachBoxAboutItsAnchor) {
  for (SparseHead::Level& level : head_.levels) {
    level.extras = {{Layer(random_, 12, 1, 1).Pack()}};
  }
  head_.keypoint_size = 0;
  const std::vector<Column> upright = Columns(1, 0);
  head_.oriented = true;
  const std::vector<Column> turned = Columns(1, 0);
  size_t i = 0;
  for (const Map& level : features_) {
    const int stride = kImageHeight / level.extent.height;
    for (int cell = 0; cell < level.extent.height * level.extent.width; ++cell, ++i) {
      const auto [row, column] = std::div(cell, level.extent.width);
      const std::complex<double> anchor((column + 0.5) * stride, (row + 0.5) * stride);
      const double angle = (Sigmoid(upright[i].back()) - 0.25) * std::numbers::pi;
      const auto centre = anchor + (std::complex<double>(upright[i][0], upright[i][1]) - anchor) *
                                       std::polar(1.0, angle);
      ASSERT_NEAR(turned[i][0], centre.real(), 1e-3);
      ASSERT_NEAR(turned[i][1], centre.imag(), 1e-3);
      ASSERT_NEAR(turned[i].back(), angle, 1e-5);
      ASSERT_TRUE(std::equal(&turned[i][2], &turned[i].back(), &upright[i][2]));
    }
  }
  EXPECT_EQ(i, turned.size());
}

TEST_P(SparseHeadTest, AFloorChangesNoBitOfTheAnchorsAboveIt) {
  for (const int image : {0, 1}) {
    const std::vector<Column> all = Columns(image, 0);
    std::vector<float> scores(all.size());
    std::ranges::transform(all, scores.begin(), Score);
    std::ranges::sort(scores, std::greater());
    for (const size_t passing : {100, 10, 1}) {
      const float floor = std::nextafter(scores[passing - 1], 0.0F);
      // Another image's run leaves other values in the memory that is reused.
      std::ranges::reverse(features_[0].values);
      Columns(image, 0);
      std::ranges::reverse(features_[0].values);

      std::vector<Column> few = Columns(image, floor, 3);
      EXPECT_LT(few.size(), all.size() / 2);
      std::vector<Column> wanted = all;
      for (auto* columns : {&few, &wanted}) {
        std::erase_if(*columns, [&](const Column& column) { return Score(column) <= floor; });
      }
      EXPECT_EQ(few.size(), passing);
      EXPECT_EQ(few, wanted);
    }
  }
}

TEST_P(SparseHeadTest, WhereNothingPassesOneAnchorScoresZero) {
  EXPECT_EQ(Columns(0, 1), std::vector<Column>(1, Column(4 + kClasses + kExtras)));
}

INSTANTIATE_TEST_SUITE_P(, SparseHeadTest, testing::Values(0, 2, 3));

TEST(SparseHeadResultTest, BestRanksEveryClassOfEveryAnchorInEachImage) {
  // Two images of two anchors, with two classes.
  const SparseHead::Result result = {
      .rows = 6, .anchors = 2, .values = {1, 5, 2, 6, 3, 7, 4, 8, 0.5, 0.75, 0.625, 0.5,  //
                                          1, 5, 2, 6, 3, 7, 4, 8, 0.1, 0.1,  0.1,   0.25}};
  const std::vector<float> expected = {5, 6, 7, 8, 0.75, 0, 1, 2, 3, 4, 0.625, 1,
                                       1, 2, 3, 4, 0.5,  0, 5, 6, 7, 8, 0.25,  1,
                                       0, 0, 0, 0, 0,    0, 0, 0, 0, 0, 0,     0};
  EXPECT_EQ(result.Best(3, 0.25F), expected);
}

}  // namespace
}  // namespace boxserve::fusion
