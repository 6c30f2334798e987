#include "core/ladder/ladder.h"

#include <gmock/gmock.h>

namespace boxserve {
namespace {

using namespace std::chrono_literals;
using enum FaultKind;
using ::testing::ElementsAre;
using ::testing::IsEmpty;

constexpr Ladder::TimePoint kStart = Ladder::TimePoint() + 1h;
const Fault kFull = {kOutOfMemory};

Ladder Serving(Precision precision = Precision::kFp32, int max_batch = 8) {
  Ladder ladder({"cuda:0", precision, max_batch, 30s});
  ladder.OnPlaced();
  ladder.OnSizePassed(max_batch);
  return ladder;
}

std::vector<FallbackKind> Kinds(const Ladder& ladder) {
  std::vector<FallbackKind> kinds;
  for (const Fallback& step : ladder.steps()) kinds.push_back(step.kind);
  return kinds;
}

std::optional<Fallback> Fail(Ladder& ladder, FaultKind kind, Ladder::TimePoint now = kStart) {
  const Plan plan = ladder.plan();
  return ladder.OnPlanFailed(plan, {kind}, now);
}

TEST(Ladder, GivesUpPrecisionThenFusedAttentionThenTheDevice) {
  Ladder ladder = Serving(Precision::kBf16);
  EXPECT_EQ(Fail(ladder, kNoAttentionKernel)->subject, "bf16");
  EXPECT_EQ(Fail(ladder, kNoAttentionKernel)->subject, "fp16");
  EXPECT_EQ(Fail(ladder, kNoAttentionKernel)->kind, FallbackKind::kPlainAttention);
  EXPECT_EQ(ladder.plan(), (Plan{Precision::kFp32, true}));
  EXPECT_EQ(ladder.state(), ReplicaState::kUnplaced);
  EXPECT_EQ(Fail(ladder, kNoAttentionKernel)->kind, FallbackKind::kModelMoved);
  EXPECT_EQ(ladder.Obstacle(kStart + 1000h)->kind, FallbackKind::kModelMoved);
}

TEST(Ladder, Tf32GivesWayToFp32) {
  Ladder ladder = Serving(Precision::kTf32);
  EXPECT_EQ(Fail(ladder, kWrongResult)->subject, "tf32");
  EXPECT_EQ(ladder.plan().precision, Precision::kFp32);
}

TEST(Ladder, TwoBatchesThatMeetOneFaultTakeOneStep) {
  Ladder ladder = Serving(Precision::kBf16);
  const Plan failed = ladder.plan();
  EXPECT_TRUE(ladder.OnPlanFailed(failed, {kNoPrecision}, kStart));
  EXPECT_FALSE(ladder.OnPlanFailed(failed, {kNoPrecision}, kStart));
  EXPECT_TRUE(ladder.OnOutOfMemory(8, "", kStart));
  EXPECT_FALSE(ladder.OnOutOfMemory(7, "", kStart));
  EXPECT_EQ(ladder.max_batch(), 4);
}

TEST(Ladder, ALibrarysFailureIsRetriedAtDoublingIntervalsAndThenNoMore) {
  Ladder ladder({"cuda:0", Precision::kFp32, 8, 30s});
  for (int attempt = 0; attempt < 10; ++attempt) {
    Fail(ladder, kLibrary);
    const auto due = kStart + 30s * (1 << attempt);
    EXPECT_TRUE(ladder.Obstacle(due - 1ms));
    EXPECT_FALSE(ladder.Obstacle(due));
  }
  Fail(ladder, kLibrary);
  EXPECT_EQ(ladder.state(), ReplicaState::kMoved);
}

TEST(Ladder, PadsToAFewSizesAndChecksEachOnce) {
  Ladder ladder({"cuda:0", Precision::kFp32, 6, 30s});
  std::vector<int> padded;
  for (int images = 1; images <= 6; ++images) padded.push_back(ladder.PaddedSize(images));
  EXPECT_THAT(padded, ElementsAre(1, 2, 4, 4, 6, 6));
  EXPECT_EQ(ladder.SizeToCheck(1, kStart), std::nullopt);
  std::vector<int> checked;
  while (const auto size = ladder.SizeToCheck(5, kStart)) {
    ladder.OnSizePassed(checked.emplace_back(*size));
  }
  EXPECT_THAT(checked, ElementsAre(2, 4, 6));
}

TEST(Ladder, AHalvedBatchGrowsBackAsFarAsThereIsRoom) {
  Ladder ladder = Serving();
  ladder.OnOutOfMemory(8, "", kStart);
  ladder.OnOutOfMemory(3, "", kStart);
  EXPECT_EQ(ladder.max_batch(), 2);
  EXPECT_EQ(ladder.SizeToCheck(1, kStart + 29s), std::nullopt);
  EXPECT_EQ(ladder.SizeToCheck(1, kStart + 31s), 4);
  ladder.OnSizePassed(4);
  EXPECT_EQ(ladder.SizeToCheck(1, kStart + 31s), 8);
  EXPECT_FALSE(ladder.OnSizeFailed(8, kFull, kStart + 31s)) << "staying at 4 is no new step";
  EXPECT_EQ(ladder.SizeToCheck(1, kStart + 32s), std::nullopt);
  EXPECT_THAT(Kinds(ladder), ElementsAre(FallbackKind::kBatchHalved));

  ladder.OnSizePassed(*ladder.SizeToCheck(1, kStart + 62s));
  EXPECT_EQ(ladder.max_batch(), 8);
  EXPECT_THAT(Kinds(ladder), IsEmpty());
}

TEST(Ladder, ASizeThatGivesWrongResultsIsNeverTriedAgain) {
  Ladder ladder({"cuda:0", Precision::kFp32, 8, 30s});
  ladder.OnPlaced();
  ladder.OnSizePassed(2);
  EXPECT_EQ(ladder.OnSizeFailed(4, {kWrongResult}, kStart)->kind, FallbackKind::kBatchHalved);
  ladder.OnOutOfMemory(1, "", kStart);
  ladder.OnBatchServed(kStart + 1h);
  EXPECT_EQ(ladder.max_batch(), 2);
  EXPECT_EQ(ladder.SizeToCheck(2, kStart + 1000h), std::nullopt);
  EXPECT_THAT(Kinds(ladder), ElementsAre(FallbackKind::kBatchHalved));
}

TEST(Ladder, OneImageThatDoesNotFitStartsACoolDown) {
  Ladder ladder = Serving();
  ladder.OnOutOfMemory(8, "", kStart);
  ladder.OnOutOfMemory(1, "", kStart);
  ladder.OnBatchServed(kStart + 1s);
  EXPECT_EQ(ladder.Obstacle(kStart + 29s)->kind, FallbackKind::kOutOfMemory);
  EXPECT_FALSE(ladder.Obstacle(kStart + 30s));
  ladder.OnBatchServed(kStart + 30s);
  EXPECT_EQ(ladder.state(), ReplicaState::kServing);
  EXPECT_EQ(ladder.max_batch(), 8);
  EXPECT_THAT(Kinds(ladder), IsEmpty());
}

TEST(Ladder, NothingBringsALostDeviceBack) {
  Ladder ladder = Serving(Precision::kFp16);
  ladder.OnLost({FallbackKind::kDeviceLost, "cuda:0"});
  ladder.OnPlaced();
  ladder.OnBatchServed(kStart);
  EXPECT_FALSE(Fail(ladder, kNoPrecision));
  EXPECT_FALSE(ladder.OnOutOfMemory(1, "", kStart));
  EXPECT_FALSE(ladder.OnSizeFailed(2, kFull, kStart));
  EXPECT_EQ(ladder.state(), ReplicaState::kLost);
  EXPECT_THAT(Kinds(ladder), ElementsAre(FallbackKind::kDeviceLost));
}

}  // namespace
}  // namespace boxserve
