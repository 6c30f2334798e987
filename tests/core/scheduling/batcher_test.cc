#include "core/scheduling/batcher.h"

#include <gmock/gmock.h>

namespace boxserve {
namespace {

using namespace std::chrono_literals;
using ::testing::ElementsAre;
using ::testing::IsEmpty;

constexpr Job::TimePoint kStart{1h};
constexpr auto kWait = 5ms;

struct Target : BatchTarget {
  std::vector<Capacity> Capacities() const override { return capacities; }
  std::vector<Capacity> capacities = {{.max_batch = 3, .takes_work = true}};
};

struct Numbered : Job {
  int number = 0;
};

std::vector<int> Numbers(const Jobs& jobs) {
  std::vector<int> numbers;
  for (const auto& job : jobs) numbers.push_back(static_cast<Numbered&>(*job).number);
  return numbers;
}

Job& Push(Batcher& batcher, const Target& target, int number, uint64_t shape = 0) {
  auto job = std::make_unique<Numbered>();
  Job& pushed = *job;
  job->number = number;
  job->target = &target;
  job->shape = shape;
  job->queued_at = kStart;
  batcher.Push(std::move(job));
  return pushed;
}

std::vector<int> Next(Batcher& batcher, Job::TimePoint now = kStart) {
  const auto batch = batcher.Next(now);
  return batch ? Numbers(batch->jobs) : std::vector<int>();
}

class BatcherTest : public ::testing::Test {
 protected:
  Target target_;
  Batcher batcher_{{{.total = 4, .per_target = 3}}, kWait};
};

TEST_F(BatcherTest, AnIdleDeviceAddsNoWait) {
  Push(batcher_, target_, 1);
  EXPECT_THAT(Next(batcher_), ElementsAre(1));
}

TEST_F(BatcherTest, ABusyDeviceWaitsForCompanyNoLongerThanTheLongestWait) {
  Push(batcher_, target_, 1);
  Next(batcher_);
  Push(batcher_, target_, 2);
  Push(batcher_, target_, 3);
  EXPECT_THAT(Next(batcher_, kStart + kWait - 1us), IsEmpty());
  EXPECT_EQ(batcher_.NextEvent(kStart), kStart + kWait);
  EXPECT_THAT(Next(batcher_, kStart + kWait), ElementsAre(2, 3));
  EXPECT_EQ(batcher_.NextEvent(kStart), std::nullopt);
}

TEST_F(BatcherTest, AWaitEndsWhenTheDeviceFallsIdle) {
  Push(batcher_, target_, 1);
  Next(batcher_);
  Push(batcher_, target_, 2);
  batcher_.Finish(&target_, 0);
  EXPECT_THAT(Next(batcher_), ElementsAre(2));
}

TEST_F(BatcherTest, AFullBatchGoesAtOnceAndIsNeverOverfilled) {
  for (int i = 1; i <= 7; ++i) Push(batcher_, target_, i);
  EXPECT_THAT(Next(batcher_), ElementsAre(1, 2, 3));
  EXPECT_THAT(Next(batcher_), ElementsAre(4, 5, 6));
  EXPECT_THAT(Next(batcher_), IsEmpty());
}

TEST_F(BatcherTest, OnlyOneShapeSharesABatchAndTheOldestLeads) {
  for (int i = 1; i <= 4; ++i) Push(batcher_, target_, i, i % 2);
  EXPECT_THAT(Next(batcher_, kStart + kWait), ElementsAre(1, 3));
  EXPECT_THAT(Next(batcher_, kStart + kWait), ElementsAre(2, 4));
}

TEST_F(BatcherTest, AJobMarkedAloneHasNoNeighbours) {
  Push(batcher_, target_, 1);
  Push(batcher_, target_, 2).alone = true;
  Push(batcher_, target_, 3);
  EXPECT_THAT(Next(batcher_), ElementsAre(1, 3));
  EXPECT_THAT(Next(batcher_), ElementsAre(2));
}

TEST_F(BatcherTest, ExpiredAndCancelledJobsAreShed) {
  Push(batcher_, target_, 1).deadline = kStart + 1ms;
  Push(batcher_, target_, 2).deadline = kStart + 2ms;
  Push(batcher_, target_, 3).cancelled = std::make_shared<std::atomic<bool>>(true);
  EXPECT_EQ(batcher_.NextEvent(kStart), kStart + 1ms);
  EXPECT_THAT(Numbers(batcher_.Shed(kStart + 1ms)), ElementsAre(1, 3));
  EXPECT_THAT(Next(batcher_), ElementsAre(2));
}

TEST_F(BatcherTest, ReplayedJobsGoBeforeNewOnes) {
  for (int i = 1; i <= 5; ++i) Push(batcher_, target_, i);
  batcher_.PushFront(std::move(batcher_.Next(kStart)->jobs));
  batcher_.Finish(&target_, 0);
  target_.capacities[0].max_batch = 2;
  EXPECT_THAT(Next(batcher_), ElementsAre(1, 2));
  EXPECT_THAT(Next(batcher_), ElementsAre(3, 4));
}

TEST_F(BatcherTest, OneTargetCannotHoldEveryLane) {
  for (int i = 0; i < 20; ++i) Push(batcher_, target_, i);
  for (int lane = 0; lane < 3; ++lane) EXPECT_EQ(Next(batcher_).size(), 3);
  EXPECT_THAT(Next(batcher_), IsEmpty());
  const Target other;
  Push(batcher_, other, 99);
  EXPECT_THAT(Next(batcher_), ElementsAre(99));
}

TEST(Batcher, TargetsTakeTurnsAtOneLane) {
  Batcher batcher({{.total = 1, .per_target = 1}}, kWait);
  const Target greedy;
  const Target modest;
  for (int i = 0; i < 9; ++i) Push(batcher, greedy, i);
  EXPECT_THAT(Next(batcher), ElementsAre(0, 1, 2));
  Push(batcher, modest, 99);
  batcher.Finish(&greedy, 0);
  EXPECT_THAT(Next(batcher), ElementsAre(99));
}

TEST(Batcher, WorkGoesToTheLeastLoadedDeviceThatTakesIt) {
  Batcher batcher(std::vector<Lanes>(3, {.total = 2, .per_target = 2}), kWait);
  Target target;
  target.capacities = {{1, true}, {1, true}, {1, false}};
  for (int i = 0; i < 5; ++i) Push(batcher, target, i);
  std::vector<int> devices;
  while (const auto batch = batcher.Next(kStart)) devices.push_back(batch->device);
  EXPECT_THAT(devices, ElementsAre(0, 1, 0, 1));

  Push(batcher, target, 99).pinned_device = 2;
  const auto pinned = batcher.Next(kStart);
  ASSERT_TRUE(pinned);
  EXPECT_EQ(pinned->device, 2);
  EXPECT_THAT(Numbers(pinned->jobs), ElementsAre(99));
}

}  // namespace
}  // namespace boxserve
