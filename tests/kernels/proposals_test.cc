// The recorded cases in tests/core/ops hold these kernels to the real Caffe2 operators. Those are
// small, so these tests cross tile edges and add absurd values, under the sanitizers.
#include <numeric>

#include "tests/kernels/backends.h"
#include "tests/kernels/oracles.h"

namespace boxserve::kernels {
namespace {

using Floats = std::vector<float>;
using Ints = std::vector<int32_t>;

class ProposalsTest : public BackendTest {
 protected:
  // With five columns, the first half of the rows name image 0 and the rest image 1.
  Floats Boxes(int count, int columns, float largest = 60) {
    Floats rows;
    rows.reserve(size_t{1} * count * columns);
    for (int i = 0; i < count; ++i) {
      const float x = Draw(0, 100), y = Draw(0, 100);
      if (columns == 5) rows.push_back(i < count / 2 ? 0 : 1);
      rows.insert(rows.end(), {x, y, x + Draw(1, largest), y + Draw(1, largest)});
    }
    return rows;
  }

  static void ExpectNear(const Floats& actual, const Floats& expected) {
    ASSERT_EQ(actual.size(), expected.size());
    for (size_t i = 0; i < actual.size(); ++i) ASSERT_NEAR(actual[i], expected[i], 1e-3) << i;
  }

  // Returns the rois, packed. `scores` and `deltas` are for two images of 3 x 20 x 25 anchors.
  Floats Generate(const Floats& scores, const Floats& deltas, int candidates, const NmsRule& rule) {
    Floats rois(size_t{10} * rule.max_kept), roi_scores(size_t{2} * rule.max_kept);
    Ints counts(2);
    Run(&Table::generate_proposals,
        {scores.data(), deltas.data(), im_info_.data(), anchors_.data(), 2, 3, 20, 25, 8, 6,
         candidates, rule, rois.data(), roi_scores.data(), counts.data()});
    rois.resize(size_t{5} * (counts[0] + counts[1]));
    return rois;
  }

  const Floats im_info_{160, 200, 1, 130.5, 170.5, 2};
  const Floats anchors_{-8, -16, 8, 16, -12, -12, 12, 12, -16, -8, 16, 8};
};

TEST_P(ProposalsTest, GenerateProposalsMatchesTheOracle) {
  const Floats scores = Uniform(3000, -5, 5), deltas = Uniform(12000, -0.6F, 0.6F);
  for (const auto [candidates, plus] : {std::pair{1500, 0.0F}, {1100, 1.0F}, {100, 0.0F}}) {
    Floats expected;
    for (int image = 0; image < 2; ++image) {
      const float* info = &im_info_[image * 3];
      std::vector<oracle::Item> items;
      for (int i = 0; i < 1500; ++i) {
        const float* anchor = &anchors_[i / 500 * 4];
        const float* delta = &deltas[image * 6000 + i / 500 * 2000 + i % 500];
        const int x = i % 25 * 8, y = i % 500 / 25 * 8;
        const auto [x1, x2] = oracle::Decode(anchor[0] + x, anchor[2] + x, delta[0], delta[1000],
                                             plus, std::floor(info[1]) - plus);
        const auto [y1, y2] = oracle::Decode(anchor[1] + y, anchor[3] + y, delta[500], delta[1500],
                                             plus, std::floor(info[0]) - plus);
        const bool large = std::min(x2 - x1, y2 - y1) + plus >= 6 * info[2];
        items.push_back({x1, y1, x2, y2, scores[image * 1500 + i], large ? 0 : -1});
      }
      const auto order = oracle::ByFallingScore(items);
      for (int rank = candidates; rank < 1500; ++rank) items[order[rank]].group = -1;
      for (const int64_t i : oracle::Nms(items, 0.4F, 400, plus, true)) {
        const oracle::Item& box = items[i];
        expected.insert(expected.end(), {1.0F * image, box.x1, box.y1, box.x2, box.y2});
      }
    }
    ASSERT_GT(expected.size(), 500U);
    ExpectNear(Generate(scores, deltas, candidates, {0.4F, 400, plus, INFINITY}), expected);
  }
}

TEST_P(ProposalsTest, GenerateProposalsStaysInsideTheImageOnAbsurdValues) {
  Floats scores = Uniform(3000, -5, 5), deltas = Uniform(12000, -1, 1);
  Corrupt(scores, 5);
  Corrupt(deltas, 9);
  const Floats rois = Generate(scores, deltas, 1200, {0.7F, 300, 0, INFINITY});
  ASSERT_GT(rois.size(), 500U);
  for (const float value : rois) ASSERT_TRUE(value >= 0 && value <= 200) << value;
}

TEST_P(ProposalsTest, CollectKeepsTheOrderOfTiesAndPutsNanLast) {
  for (const auto [count, wanted] : {std::pair{0, 0}, {37, 37}, {2500, 1100}, {5000, 90}}) {
    const Floats rois = Boxes(count, 5);
    Floats scores(count);
    for (float& score : scores) score = Choose(9) == 0 ? NAN : Choose(50);
    std::vector<int> order(count);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(),
                             [&](int i) { return std::isnan(scores[i]) ? -1 : scores[i]; });
    Floats expected, best(size_t{5} * wanted);
    for (int i = 0; i < 5 * wanted; ++i) expected.push_back(rois[order[i / 5] * 5 + i % 5]);
    Run(&Table::collect_rpn_proposals, {rois.data(), scores.data(), count, wanted, best.data()});
    EXPECT_EQ(best, expected) << count;
  }
}

TEST_P(ProposalsTest, DistributeMatchesTheOracleAndCountsInvertedBoxes) {
  constexpr int kCount = 1300;
  Floats rois = Boxes(kCount, 5, 700);
  rois[5 * 77 + 3] = -50;
  rois[5 * 900 + 1] = NAN;
  Floats by_level(rois.size());
  Ints restore(kCount), counts(5), expected_counts(5), expected_restore(kCount);
  Run(&Table::distribute_fpn_proposals,
      {rois.data(), kCount, 5, 224, 2, 0, by_level.data(), restore.data(), counts.data()});
  int next = 0;
  for (int level = 0; level <= 4; ++level) {
    for (int row = 0; row < kCount; ++row) {
      const float* roi = &rois[row * 5];
      const double size = std::sqrt(1.0 * (roi[3] - roi[1]) * (roi[4] - roi[2]));
      const double exact = std::floor(2 + std::log2(size / 224 + 1e-6));
      if ((std::isnan(size) ? 4 : std::clamp(exact, 0.0, 3.0)) != level) continue;
      ++expected_counts[level];
      EXPECT_EQ(by_level[next * 5 + 4], roi[4]);
      expected_restore[row] = next++;
    }
    EXPECT_GT(expected_counts[level], 1);
  }
  EXPECT_EQ(counts, expected_counts);
  EXPECT_EQ(restore, expected_restore);
}

TEST_P(ProposalsTest, BboxTransformMatchesTheOracleAtEveryNumberOfClasses) {
  for (int classes = 1; classes <= 33; ++classes) {
    const float plus = classes % 2;
    Floats rois = Boxes(10, 5);
    rois[45] = classes % 3 == 0 ? NAN : 2;  // The last row names no image.
    const Floats deltas = Uniform(size_t{40} * classes, -25, 25);
    Floats boxes(deltas.size(), -1), expected(deltas.size()), splits(2);
    Run(&Table::bbox_transform, {rois.data(),
                                 deltas.data(),
                                 im_info_.data(),
                                 10,
                                 5,
                                 classes,
                                 2,
                                 {10, 20, 5, 4},
                                 true,
                                 plus,
                                 boxes.data(),
                                 splits.data()});
    for (int i = 0; i < 9 * classes; ++i) {
      const float* roi = &rois[i / classes * 5];
      const float* info = &im_info_[static_cast<int>(roi[0]) * 3];
      for (int axis = 0; axis < 2; ++axis) {
        const auto [low, high] = oracle::Decode(roi[1 + axis] / info[2], roi[3 + axis] / info[2],
                                                deltas[i * 4 + axis] / (axis == 0 ? 10.0 : 20.0),
                                                deltas[i * 4 + 2 + axis] / (5.0 - axis), plus,
                                                std::floor(info[1 - axis] / info[2] + 0.5) - plus);
        expected[i * 4 + axis] = low * info[2];
        expected[i * 4 + 2 + axis] = high * info[2];
      }
    }
    ExpectNear(boxes, expected);
    EXPECT_EQ(splits, (Floats{5, 4}));
  }
}

TEST_P(ProposalsTest, BoxWithNmsLimitMatchesOneNmsForEachClassAndACut) {
  constexpr int kClasses = 5;
  const Ints first_rows{0, 330, 330, 400};
  Floats scores = Uniform(size_t{400} * (kClasses + 1), 0, 1);
  for (size_t i = 0; i < scores.size(); i += 17) scores[i] = NAN;
  const Floats boxes = Boxes(400 * kClasses, 4);
  for (const int limit : {40, 330 * kClasses}) {
    Floats expected_scores, expected_classes, expected_boxes;
    Ints expected_rows, expected_counts(size_t{3} * (kClasses + 1));
    for (int image = 0; image < 3; ++image) {
      std::vector<std::tuple<oracle::Item, int>> kept;
      for (int c = 0; c < kClasses; ++c) {
        std::vector<oracle::Item> items;
        for (int row = first_rows[image]; row < first_rows[image + 1]; ++row) {
          const float* box = &boxes[(row * kClasses + c) * 4];
          const float score = scores[row * (kClasses + 1) + c];
          items.push_back({box[0], box[1], box[2], box[3], score, score > 0.1F ? c : -1});
        }
        for (const int64_t row : oracle::Nms(items, 0.5F, 400)) kept.emplace_back(items[row], row);
      }
      for (const auto& [item, row] : kept) {
        const auto better = [&](const auto& other) {
          return std::get<0>(other).score > item.score;
        };
        if (std::ranges::count_if(kept, better) >= limit) continue;
        expected_scores.push_back(item.score);
        expected_classes.push_back(item.group + 1);
        expected_boxes.insert(expected_boxes.end(), {item.x1, item.y1, item.x2, item.y2});
        expected_rows.push_back(row);
        ++expected_counts[image * (kClasses + 1) + 1 + item.group];
      }
    }
    const size_t room = size_t{3} * limit;
    Floats kept_scores(room), kept_boxes(4 * room), kept_classes(room);
    Ints kept_rows(room), class_counts(expected_counts.size(), -1), counts(3);
    Run(&Table::box_with_nms_limit, {scores.data(),
                                     boxes.data(),
                                     first_rows.data(),
                                     3,
                                     330,
                                     kClasses,
                                     kClasses,
                                     0,
                                     1,
                                     0.1F,
                                     {0.5F, limit, 0, INFINITY},
                                     kept_scores.data(),
                                     kept_boxes.data(),
                                     kept_classes.data(),
                                     kept_rows.data(),
                                     class_counts.data(),
                                     counts.data()});
    const int total = counts[0] + counts[1] + counts[2];
    ASSERT_GE(total, 80);
    EXPECT_EQ(Floats(kept_scores.begin(), kept_scores.begin() + total), expected_scores);
    EXPECT_EQ(Floats(kept_classes.begin(), kept_classes.begin() + total), expected_classes);
    EXPECT_EQ(Floats(kept_boxes.begin(), kept_boxes.begin() + 4 * total), expected_boxes);
    EXPECT_EQ(Ints(kept_rows.begin(), kept_rows.begin() + total), expected_rows);
    EXPECT_EQ(class_counts, expected_counts);
  }
}

TEST_P(ProposalsTest, BatchPermutationCopiesRowsOfAnyWidthAndZeroesStrayIndices) {
  const Ints indices{4, -1, 0, 5, 4};
  for (const int width : {0, 1, 6, 12, 16, 1600}) {
    std::vector<uint8_t> input(size_t{5} * width), output(input.size(), 1), expected(input.size());
    for (uint8_t& byte : input) byte = Choose(256);
    for (const int row : {0, 2, 4}) {
      std::copy_n(input.begin() + indices[row] * width, width, expected.begin() + row * width);
    }
    Run(&Table::batch_permutation, {input.data(), indices.data(), 5, width, output.data()});
    EXPECT_EQ(output, expected) << width;
  }
}

BOXSERVE_ON_EVERY_BACKEND(ProposalsTest);

}  // namespace
}  // namespace boxserve::kernels
