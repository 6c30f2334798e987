#include <map>

#include "tests/kernels/backends.h"
#include "tests/kernels/oracles.h"

namespace boxserve::kernels {
namespace {

using Indices = std::vector<int64_t>;
using Items = std::vector<oracle::Item>;

class NmsTest : public BackendTest {
 protected:
  // About five boxes around each object, with many tied scores.
  Items Clustered(int count, int groups = 1) {
    const int objects = count / 5 + 1;
    const std::vector<float> centres = Uniform(size_t{2} * objects, 0, 30 * std::sqrt(objects));
    Items items(count);
    for (oracle::Item& item : items) {
      const int object = Choose(objects);
      const float x = centres[2 * object] + Draw(-3, 3);
      const float y = centres[2 * object + 1] + Draw(-3, 3);
      item = {
          x, y, x + Draw(16, 24), y + Draw(16, 24), std::round(Draw(-200, 200)), Choose(groups)};
    }
    return items;
  }

  std::vector<Indices> Keep(const std::vector<Items>& images, const NmsRule& rule,
                            float min_score = NAN) {
    std::vector<float> boxes, scores;
    std::vector<int32_t> groups;
    for (const Items& items : images) {
      for (const oracle::Item& item : items) {
        boxes.insert(boxes.end(), {item.x1, item.y1, item.x2, item.y2});
        scores.push_back(item.score);
        groups.push_back(item.group);
      }
    }
    boxes.shrink_to_fit();
    scores.shrink_to_fit();
    Indices kept(images.size() * rule.max_kept);
    std::vector<int32_t> counts(images.size(), -1);
    Run(&Table::nms,
        {boxes.data(), scores.data(), groups.data(), static_cast<int>(images.size()),
         static_cast<int>(images[0].size()), min_score, rule, kept.data(), counts.data()});
    std::vector<Indices> results;
    for (size_t image = 0; image < images.size(); ++image) {
      const int64_t* first = kept.data() + image * rule.max_kept;
      results.emplace_back(first, first + counts[image]);
    }
    return results;
  }

  Indices Keep(const Items& items, float threshold) {
    return Keep({items}, {threshold, static_cast<int>(items.size())})[0];
  }
};

TEST_P(NmsTest, MatchesTheOracleAtEveryLengthBelowThreeVectors) {
  for (int count = 0; count <= 48; ++count) {
    const Items items = Clustered(count);
    ASSERT_EQ(Keep(items, 0.5F), oracle::Nms(items, 0.5F, count)) << count;
  }
}

TEST_P(NmsTest, MatchesTheOracleAcrossTileAndChunkEdges) {
  for (const int count : {63, 64, 65, 127, 128, 129, 255, 256, 257, 1023, 1024, 1025, 2049, 3200}) {
    const Items items = Clustered(count, 1 + count % 3);
    const Indices expected = oracle::Nms(items, 0.45F, count);
    ASSERT_GT(expected.size(), count / 10U);
    ASSERT_LT(expected.size(), count * 0.9);
    ASSERT_EQ(Keep(items, 0.45F), expected) << count;
  }
}

// In emulation, these fill every span, with more than one chunk in some.
TEST_P(NmsTest, MatchesTheOracleOnThousandsOfKeptBoxes) {
  const int count = Emulated() ? 8200 : 30000;
  const float threshold = Emulated() ? 0.7F : 0.4F;
  const Items items = Clustered(count);
  static std::map<int, Indices> expected;
  if (!expected.contains(count)) expected[count] = oracle::Nms(items, threshold, count);
  ASSERT_GT(expected[count].size(), 5000U);
  EXPECT_EQ(Keep(items, threshold), expected[count]);
}

TEST_P(NmsTest, StopsAtTheLimitInEachImageOfABatch) {
  std::vector<Items> images{Clustered(1300, 3), Clustered(1300), Clustered(1300, 2)};
  for (oracle::Item& item : images[1]) item.score -= 340;  // Few of these pass.
  for (const int limit : {0, 1, 31, 33, 550}) {
    const std::vector<Indices> kept = Keep(images, {0.5F, limit}, -180);
    for (size_t image = 0; image < images.size(); ++image) {
      Items passing = images[image];
      for (oracle::Item& item : passing) item.group = item.score > -180 ? item.group : -1;
      EXPECT_EQ(kept[image], oracle::Nms(passing, 0.5F, limit)) << limit << " " << image;
    }
  }
}

// Few boxes stay, so the limit is reached late or never, and one block walks several chunks.
TEST_P(NmsTest, MatchesTheOracleOnManyCandidatesUnderALowLimit) {
  const Items objects = Clustered(900, 2);
  std::vector<Items> images{Items(4200), Items(4200)};
  for (Items& items : images) {
    for (int i = 0; i < std::ssize(items); ++i) {
      items[i] = objects[Choose(1 + i / 5)];
      items[i].score = static_cast<float>(-i);
    }
  }
  for (int i = 2500; i < 4200; ++i) images[1][i].score = NAN;
  const int all = static_cast<int>(oracle::Nms(images[0], 0.6F, 1000).size());
  for (const int limit : {all - 40, 1000}) {
    const std::vector<Indices> kept = Keep(images, {0.6F, limit});
    ASSERT_GT(kept[0].back(), 3072);
    for (int i = 0; i < 2; ++i) EXPECT_EQ(kept[i], oracle::Nms(images[i], 0.6F, limit)) << limit;
  }
}

TEST_P(NmsTest, KeepsAnIouEqualToTheThreshold) {
  const Items items{{0, 0, 10, 10, 3}, {0, 0, 10, 5, 2}, {0, 4, 10, 10, 1}};
  EXPECT_EQ(Keep(items, 0.5F), (Indices{0, 1}));
}

// Slices of one box, where the overlap of one side alone decides, at coordinates that round.
TEST_P(NmsTest, MatchesTheOracleJustEitherSideOfTheThreshold) {
  for (const float origin : {0.0F, 3e6F}) {
    for (const float threshold : {0.02F, 0.3F, 0.9F}) {
      Items items;
      for (int pair = 0; pair < 100; ++pair) {
        const float y = origin + 200.0F * pair;
        const float cut = 100 * threshold * Draw(0.8F, 1.1F);
        const float x = pair % 2 == 0 ? origin : origin + 100 - cut;
        items.push_back({x, y, x + cut, y + 100, 2});
        items.push_back({origin, y, origin + 100, y + 100, 1});
      }
      const Indices expected = oracle::Nms(items, threshold, 200);
      ASSERT_TRUE(expected.size() > 105 && expected.size() < 195);
      EXPECT_EQ(Keep(items, threshold), expected) << origin << " " << threshold;
    }
  }
}

TEST_P(NmsTest, BreaksTiesByIndexWithBothZerosEqual) {
  Items items;
  Indices all;
  for (int i = 0; i < 40; ++i) {
    const float x = 10.0F * i;
    items.push_back({x, 0, x + 5, 5, i % 2 == 0 ? -0.0F : 0.0F});
    all.push_back(i);
  }
  EXPECT_EQ(Keep(items, 0.5F), all);
}

TEST_P(NmsTest, DropsNonFiniteBoxesAndKeepsEmptyOnes) {
  const Items items{{0, 0, 9, 9, NAN}, {0, 0, NAN, 9, 9}, {0, 0, INFINITY, 9, 8},
                    {0, 0, 9, 9, 7},   {4, 4, 4, 4, 6},   {4, 4, 4, 4, 5},
                    {9, 9, 0, 0, 4},   {0, 0, 9, 9, 3},   {20, 20, 29, 29, -INFINITY}};
  EXPECT_EQ(Keep(items, 0.5F), (Indices{3, 4, 5, 6, 8}));
}

TEST_P(NmsTest, MatchesTheOracleOnAbsurdValuesAndThresholds) {
  Items items = Clustered(400, 2);
  for (oracle::Item& item : items) {
    std::vector<float> values{item.x1, item.y1, item.x2, item.y2, item.score};
    Corrupt(values, 12);
    item = {values[0], values[1], values[2], values[3], values[4], item.group};
  }
  for (const float threshold : {-0.5F, 0.0F, 0.5F, 1.0F}) {
    EXPECT_EQ(Keep(items, threshold), oracle::Nms(items, threshold, 400)) << threshold;
  }
}

TEST_P(NmsTest, FollowsCaffe2sRulesWhenAsked) {
  Items items = Clustered(500);
  for (size_t i = 0; i < items.size(); i += 9) items[i].x2 = items[i].x1 - 1;
  for (const float plus : {0.0F, 1.0F}) {
    for (const float threshold : {0.0F, 0.5F}) {
      EXPECT_EQ(Keep({items}, {threshold, 500, plus, INFINITY})[0],
                oracle::Nms(items, threshold, 500, plus, true));
    }
  }
}

BOXSERVE_ON_EVERY_BACKEND(NmsTest);

class YoloTest : public BackendTest {
 protected:
  // Three images with filters of their own. Returns how many boxes were compared.
  size_t Check(int anchors, DType dtype, bool has_objectness) {
    constexpr int kClasses = 4, kExtras = 2, kMaxKept = 120;
    const int first_class = has_objectness ? 5 : 4;
    const int channels = first_class + kClasses + kExtras;
    const std::vector<float> min_scores{0.6F, 0.0F, 0.3F};
    const std::vector<NmsRule> rules{{0.7F, kMaxKept}, {0.3F, kMaxKept}, {0.5F, 5}};
    const std::vector<uint8_t> wanted{1, 1, 1, 1, 0, 1, 0, 1, 1, 1, 1, 0};
    const std::vector<float> class_min_scores{0, 0.9F, 0, 0, 0, 0, 0, 0.7F, 0, 0, 0, 0};
    const std::vector<uint8_t> agnostic{1, 0, 0};
    YoloArgs args{.dtype = dtype,
                  .image_stride = int64_t{anchors} * channels,
                  .anchor_stride = has_objectness ? channels : 1,
                  .channel_stride = has_objectness ? 1 : anchors,
                  .images = 3,
                  .anchors = anchors,
                  .classes = kClasses,
                  .extras = kExtras,
                  .has_objectness = has_objectness,
                  .min_scores = min_scores.data(),
                  .rules = rules.data(),
                  .wanted = wanted.data(),
                  .max_kept = kMaxKept,
                  .class_min_scores = class_min_scores.data(),
                  .agnostic = agnostic.data()};
    std::vector<float> values = Uniform(3 * args.image_stride, 0, 1);
    const auto at = [&](int image, int64_t anchor, int channel) -> float& {
      return values[image * args.image_stride + anchor * args.anchor_stride +
                    channel * args.channel_stride];
    };
    for (int i = 0; i < 3 * anchors * 4; ++i) at(i % 3, i / 12, i / 3 % 4) *= 100;
    Stored head(dtype, values);
    values = head.Values();
    std::vector<float> rows(size_t{3} * kMaxKept * (6 + kExtras));
    std::vector<int32_t> counts(3, -1);
    args.head = head.data();
    args.rows = rows.data();
    args.counts = counts.data();
    Run(&Table::yolo_detect, args);

    size_t compared = 0;
    for (int image = 0; image < 3; ++image) {
      Items items;
      std::vector<float> classes;
      for (int a = 0; a < anchors; ++a) {
        const float x = at(image, a, 0), y = at(image, a, 1);
        const float w = at(image, a, 2), h = at(image, a, 3);
        oracle::Item item{x - w / 2, y - h / 2, x + w / 2, y + h / 2, -1};
        for (int c = 0; c < kClasses; ++c) {
          const float score =
              at(image, a, first_class + c) * (has_objectness ? at(image, a, 4) : 1);
          if (score > item.score) std::tie(item.score, item.group) = std::pair(score, c);
        }
        const int64_t of_class = image * kClasses + item.group;
        classes.push_back(static_cast<float>(item.group));
        if (agnostic[image] != 0) item.group = 0;
        if (item.score <= std::max(min_scores[image], class_min_scores[of_class]) ||
            wanted[of_class] == 0) {
          item.group = -1;
        }
        items.push_back(item);
      }
      std::vector<float> expected;
      for (const int64_t a :
           oracle::Nms(items, rules[image].iou_threshold, rules[image].max_kept)) {
        const oracle::Item& item = items[a];
        expected.insert(expected.end(), {item.x1, item.y1, item.x2, item.y2, item.score, classes[a],
                                         at(image, a, channels - 2), at(image, a, channels - 1)});
        ++compared;
      }
      const float* first = rows.data() + image * kMaxKept * (6 + kExtras);
      EXPECT_EQ(std::vector(first, first + counts[image] * (6 + kExtras)), expected)
          << anchors << " anchors, image " << image;
    }
    return compared;
  }
};

TEST_P(YoloTest, MatchesTheOracleAtEveryLengthBelowTwoVectors) {
  size_t compared = 0;
  for (int anchors = 0; anchors <= 33; ++anchors) {
    compared += Check(anchors, DType::kFloat32, false);
  }
  EXPECT_GT(compared, 500U);
}

TEST_P(YoloTest, MatchesTheOracleInEveryLayoutAndPrecision) {
  for (const DType dtype : kDTypes) {
    for (const bool objectness : {false, true}) EXPECT_GT(Check(1100, dtype, objectness), 150U);
  }
}

TEST_P(YoloTest, LeavesOutCandidatesBeyondTheCap) {
  // All share one box, but for the two that score lowest: one just within the cap, one beyond it.
  constexpr int kAnchors = kMaxYoloCandidates + 1;
  std::vector<float> head(size_t{5} * kAnchors, 10);
  head[5] = 100;
  head[4 * kAnchors + 5] = 1;
  head[9] = 200;
  head[4 * kAnchors + 9] = 2;
  const float min_score = 0;
  const NmsRule rule{0.5F, 3};
  std::vector<float> rows(18);
  int32_t count = 0;
  Run(&Table::yolo_detect, {head.data(), DType::kFloat32, 0, 1, kAnchors, 1, kAnchors, 1, 0, false,
                            &min_score, &rule, nullptr, 3, rows.data(), &count});
  ASSERT_EQ(count, 2);
  EXPECT_EQ(rows[6], 195);
}

BOXSERVE_ON_EVERY_BACKEND(YoloTest);

// The launches for `count` boxes in a row, of which every `step`-th passes the filter.
int64_t LaunchesOfNms(int count, int step, int limit) {
  std::vector<float> boxes, scores;
  Indices expected;
  for (int i = 0; i < count; ++i) {
    const auto x = static_cast<float>(i);
    boxes.insert(boxes.end(), {x, 0, x + 1, 1});
    scores.push_back(i % step == 0 ? static_cast<float>(1 + i * 7919 % 100'003) : 0);
    if (i % step == 0) expected.push_back(i);
  }
  std::ranges::sort(expected, std::greater(), [&](int64_t i) { return scores[i]; });
  expected.resize(std::min<size_t>(expected.size(), limit));

  Indices kept(limit);
  int32_t kept_count = -1;
  StrictContext context;
  const int64_t before = simt::LaunchCount();
  UseBackend("emulated_forward")
      .nms({boxes.data(),
            scores.data(),
            nullptr,
            1,
            count,
            0.5F,
            {0.5F, limit},
            kept.data(),
            &kept_count},
           context);
  kept.resize(kept_count);
  EXPECT_EQ(kept, expected) << count;
  return simt::LaunchCount() - before;
}

TEST(LaunchTest, LaunchesDoNotGrowWithTheCapacity) {
  for (const int count : {2100, 8400, 33'600}) {
    EXPECT_EQ(LaunchesOfNms(count, count / 40, 300), 11) << count;
  }
  EXPECT_EQ(LaunchesOfNms(30'000, 750, 30'000), 17);
}

TEST(LaunchTest, ScoresBeyondOneMergeTakeOneLaunchMore) {
  EXPECT_EQ(LaunchesOfNms(68'000, 1, 300), 12);
}

TEST(LaunchTest, EveryFailedLaunchThrowsCudasTextAndIsCleared) {
  const std::vector<float> boxes{0, 0, 1, 1}, scores{1};
  int64_t kept = -1;
  int32_t count = 0;
  int launches = 0;
  for (;; ++launches) {
    simt::FailLaunch(launches, simt::Status::kNoKernelImage);
    try {
      StrictContext context;
      cuda::Kernels().nms(
          {boxes.data(), scores.data(), nullptr, 1, 1, NAN, {0.5F, 1}, &kept, &count}, context);
      break;
    } catch (const LaunchError& error) {
      EXPECT_STREQ(error.what(), "no kernel image is available for execution on the device");
      EXPECT_EQ(simt::TakeLastError(), simt::Status::kSuccess);
    }
  }
  simt::FailLaunch(0, simt::Status::kSuccess);
  EXPECT_GT(launches, 5);
  EXPECT_EQ(kept, 0);
}

TEST(EmulatorDeathTest, ABarrierThatSomeThreadsSkipIsFatal) {
  const auto kernel = [] {
    if (simt::current_place.thread.x != 3) simt::BlockBarrier();
  };
  EXPECT_DEATH(static_cast<void>(simt::RunGrid(1, 64, kernel)), "others never reach");
}

TEST(InstructionSetTest, AnUnknownNameIsRefused) {
  EXPECT_THROW(cpu::UseInstructionSet("neon"), std::invalid_argument);
}

}  // namespace
}  // namespace boxserve::kernels
