#include <gmock/gmock.h>

#include <random>
#include <set>

#include "tests/core/tracking/scene.h"

namespace boxserve::test {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

class TrackerTest : public ::testing::Test {
 protected:
  // Shows one frame, and gives each thing's id, or 0.
  std::vector<int64_t> Show(const std::vector<Thing>& things, double after = 0.1) {
    const Image image = Ground(size_, camera_);
    Response response = Paint(image, things);
    Observation seen = Observe(image, {.min_score = 0.25F}, response);
    seen.reports_weak = reports_weak_;
    seconds_ += after;
    last_ = tracker_->Update(seconds_, size_, std::move(response.detections), std::move(seen));
    std::vector<int64_t> ids(things.size());
    for (const auto& [id, detection] : last_.tracked) {
      for (size_t i = 0; i < things.size(); ++i) {
        if (things[i].x == detection.box.x1 && things[i].y == detection.box.y1) ids[i] = id;
      }
    }
    return ids;
  }

  // One thing, which has id 1, walks right at 50 pixels a second, up to x = 65.
  void Walk() {
    for (int step = 0; step < 10; ++step) {
      ASSERT_THAT(Show({{.x = 20.0F + 5 * step, .y = 50}}), ElementsAre(1));
    }
  }

  std::optional<Tracker> tracker_{Tracker::Options()};
  Size size_ = {320, 160};
  Shift camera_;
  bool reports_weak_ = true;
  double seconds_ = 1.8e9;  // A clock's, where a float would have no fractions left.
  TrackedFrame last_;
};

TEST_F(TrackerTest, ThingsThatLookAlikeKeepTheirIdsAsTheyCross) {
  for (int step = 0; step < 30; ++step) {
    const std::vector ids =
        Show({{.x = 20.0F + 7 * step, .y = 50}, {.x = 230.0F - 7 * step, .y = 64}});
    ASSERT_THAT(ids, ElementsAre(1, 2)) << step;
  }
}

TEST_F(TrackerTest, ColorsTellWhoIsWhoWhenTwoTurnBackOutOfSight) {
  const auto pair = [](float apart) {
    return std::vector<Thing>{{.x = 150 - apart, .y = 50},
                              {.x = 150 + apart, .y = 50, .color = kBlue}};
  };
  for (int step = 0; step < 12; ++step) Show(pair(45.0F - 3 * step));
  for (int step = 0; step < 7; ++step) Show({});
  // Each is now exactly where the other is expected.
  EXPECT_THAT(Show(pair(12)), ElementsAre(1, 2));
}

TEST_F(TrackerTest, AWeakDetectionContinuesATrackAndStartsNone) {
  Walk();
  for (int step = 0; step < 5; ++step) {
    const std::vector ids = Show(
        {{.x = 70.0F + 5 * step, .y = 50, .score = 0.15F}, {.x = 250, .y = 90, .score = 0.2F}});
    EXPECT_THAT(ids, ElementsAre(1, 0));
    EXPECT_THAT(last_.untracked, IsEmpty());
  }
}

TEST_F(TrackerTest, AWeakDetectionThatMayNotBeReportedStillMovesItsTrack) {
  Walk();
  reports_weak_ = false;
  for (int step = 0; step < 50; ++step) Show({{.x = 68, .y = 50, .score = 0.15F}});
  EXPECT_THAT(last_.tracked, IsEmpty());
  ASSERT_EQ(last_.missed.size(), 1);
  EXPECT_NEAR(last_.missed[0].detection.box.x1, 68, 1);
}

TEST_F(TrackerTest, ADoubtfulThingGetsAnIdOnlyOnceItHasLasted) {
  Show({});
  const Thing doubtful = {.x = 100, .y = 50, .score = 0.35F};
  EXPECT_THAT(Show({doubtful}), ElementsAre(0));
  EXPECT_EQ(last_.untracked.size(), 1);
  for (int step = 0; step < 5; ++step) Show({doubtful});
  EXPECT_THAT(Show({doubtful}), ElementsAre(1));
}

TEST_F(TrackerTest, AMissedTrackIsReportedWhereItIsExpectedUntilItsTimeIsUp) {
  tracker_.emplace(Tracker::Options{.max_missed_seconds = 1.05});
  Walk();
  for (int step = 1; step <= 10; ++step) {
    Show({});
    ASSERT_EQ(last_.missed.size(), 1);
    EXPECT_EQ(last_.missed[0].id, 1);
    EXPECT_EQ(last_.missed[0].detection.label, "person");
    EXPECT_NEAR(last_.missed[0].detection.box.x1, 65 + 5 * step, 4);
  }
  Show({{.x = 120, .y = 50}});
  EXPECT_THAT(last_.missed, IsEmpty());
  EXPECT_THAT(Show({{.x = 125, .y = 50}}), ElementsAre(2));
}

TEST_F(TrackerTest, SkippedFramesAreSteppedOverByTheirTimestamps) {
  Walk();
  // A twin stands where the next frame would have had it.
  EXPECT_EQ(Show({{.x = 70, .y = 50}, {.x = 125, .y = 50}}, 1.2)[1], 1);
}

TEST_F(TrackerTest, NoTrackOutlivesALongOutageButATimeLapseIsTracked) {
  Walk();
  Show({{.x = 165, .y = 50}}, 600);
  for (int step = 0; step < 3; ++step) Show({{.x = 165, .y = 50}}, 600);
  EXPECT_THAT(Show({{.x = 165, .y = 50}}, 600), ElementsAre(2));
}

TEST_F(TrackerTest, AClockThatIsSetBackLosesNoTrack) {
  Walk();
  EXPECT_THAT(Show({{.x = 70, .y = 50}}, -1e6), ElementsAre(1));
  EXPECT_THAT(Show({{.x = 75, .y = 50}}, 0), ElementsAre(1));
}

TEST_F(TrackerTest, ACameraThatJerksByTheGapBetweenTwinsSwapsNoIds) {
  for (const float camera : {0, 0, 0, 0, 40, 40, 0, -40, 0, 40}) {
    camera_.x = camera;
    ASSERT_THAT(Show({{.x = 100 - camera, .y = 50}, {.x = 140 - camera, .y = 50}}),
                ElementsAre(1, 2));
  }
}

TEST_F(TrackerTest, SomethingThatMovesItsOwnLengthInEachFrameIsTracked) {
  std::set<int64_t> ids;
  for (int step = 0; step < 9; ++step) {
    ids.insert(Show({{.x = 32.0F * step, .y = 50, .width = 30, .height = 20}})[0]);
  }
  EXPECT_THAT(ids, ElementsAre(1));
}

TEST_F(TrackerTest, TracksFollowAChangeOfResolutionAndOfLabel) {
  Walk();
  size_ = {640, 320};
  EXPECT_THAT(Show({{.x = 140, .y = 100, .width = 40, .height = 80}}), ElementsAre(1));
  EXPECT_THAT(Show({{.x = 150, .y = 100, .width = 40, .height = 80, .label = "bear"}}),
              ElementsAre(1));
}

TEST_F(TrackerTest, ASecondBoxOnOneThingGetsNoIdUnlessItHasAnotherLabel) {
  const std::vector ids = Show({{.x = 50, .y = 50},
                                {.x = 52, .y = 51, .score = 0.5F},
                                {.x = 51, .y = 52, .score = 0.5F, .label = "coat"}});
  EXPECT_THAT(ids, ElementsAre(1, 0, 2));
}

TEST_F(TrackerTest, AThingInFrontOfALargerOneGetsAnIdInTheEnd) {
  const std::vector<Thing> both = {{.x = 50, .y = 20, .width = 60, .height = 120},
                                   {.x = 60, .y = 90, .color = kBlue, .score = 0.7F}};
  EXPECT_THAT(Show(both), ElementsAre(1, 0));
  for (int step = 0; step < 4; ++step) Show(both);
  EXPECT_THAT(Show(both), ElementsAre(1, 2));
}

TEST_F(TrackerTest, ASuddenChangeOfColorLosesNoTrack) {
  Walk();
  for (int step = 0; step < 20; ++step) {
    ASSERT_THAT(Show({{.x = 70.0F + 5 * step, .y = 50, .color = kBlue}}), ElementsAre(1));
  }
}

TEST_F(TrackerTest, IdsBeginWhereTheyAreToldTo) {
  tracker_.emplace(Tracker::Options{.first_id = int64_t{1} << 40});
  EXPECT_THAT(Show({{.x = 50, .y = 50}}), ElementsAre(int64_t{1} << 40));
}

TEST_F(TrackerTest, MemoryIsBoundedAndNoIdIsGivenTwiceWhateverComes) {
  tracker_.emplace(Tracker::Options{.max_missed_seconds = 3600});
  std::mt19937 random(1);
  size_t most = 0;
  for (int frame = 0; frame < 6; ++frame) {
    std::vector<Thing> things(kMostTrackedObjects + 10);
    for (Thing& thing : things) {
      thing = {.x = 1.0F * (random() % 9000), .y = 1.0F * (random() % 9000), .score = 0.99F};
    }
    Show(things);
    most = std::max(most, tracker_->track_count());
    std::set<int64_t> ids;
    for (const TrackedDetection& one : last_.tracked) ASSERT_TRUE(ids.insert(one.id).second);
    for (const TrackedDetection& one : last_.missed) ASSERT_TRUE(ids.insert(one.id).second);
    ASSERT_EQ(last_.tracked.size() + last_.untracked.size(), things.size());
  }
  EXPECT_EQ(most, Tracker::kMostTracks);
  Show({}, 4000);
  EXPECT_EQ(tracker_->track_count(), 0);
}

TEST(BoxFilter, OneLongStepIsTheShortOnesThatItStandsFor) {
  BoxFilter once(Placement({10, 10, 30, 50}));
  once.Predict(0.1F);
  once.Correct(Placement({16, 12, 36, 52}));
  BoxFilter often = once;
  once.Predict(1);
  for (int step = 0; step < 10; ++step) often.Predict(0.1F);
  const Placement seen({100, 0, 130, 50});
  EXPECT_NEAR(once.box().x1, often.box().x1, 1e-3);
  EXPECT_NEAR(once.PositionDistance(seen) / often.PositionDistance(seen), 1, 1e-4);
  EXPECT_NEAR(once.SizeDistance(seen) / often.SizeDistance(seen), 1, 1e-4);
}

}  // namespace
}  // namespace boxserve::test
