#include "core/ladder/replica.h"

#include <gtest/gtest.h>

#include <random>
#include <thread>

#include "core/base/log.h"

namespace boxserve {
namespace {

// A device whose faults a test chooses as it runs.
struct FakeDevice {
  std::function<std::optional<FaultKind>(const Plan&, int images)> fault;
  std::atomic<bool> lost = false;

  void Work(const Plan& plan, int images) {
    const std::optional<FaultKind> kind = lost ? FaultKind::kSticky : fault(plan, images);
    if (kind == FaultKind::kSticky) lost = true;
    if (kind) throw FaultError({*kind, "as the test asked"});
  }
};

class FakeModel : public PlacedModel {
 public:
  FakeModel(FakeDevice& device, const Plan& plan) : device_(device), plan_(plan) {}

  BatchDone Run(Inputs inputs, const Options& options) override {
    EXPECT_LE(options.padded_size, checked_) << "a size ran before its check";
    device_.Work(plan_, options.padded_size);
    return {.found = std::vector<Found>(inputs.size())};
  }

  void CheckBatch(int size, std::stop_token /*stop*/) override {
    device_.Work(plan_, size);
    checked_ = std::max<int>(checked_, size);
  }

 private:
  FakeDevice& device_;
  const Plan plan_;
  std::atomic<int> checked_ = 1;
};

class FakeExecutor : public Executor {
 public:
  explicit FakeExecutor(FakeDevice& device) : device_(device) {}

  std::shared_ptr<PlacedModel> Place(const Plan& plan, std::stop_token /*stop*/) override {
    device_.Work(plan, 1);
    return std::make_shared<FakeModel>(device_, plan);
  }

  std::optional<Fallback> Loss() const override {
    return device_.lost ? std::optional(Fallback{FallbackKind::kDeviceLost}) : std::nullopt;
  }

 private:
  FakeDevice& device_;
};

class ReplicaTest : public ::testing::Test, public Observer {
 protected:
  ReplicaTest() { log::Configure(log::Level::kOff, log::Format::kText); }

  void OnFallback(std::string_view /*model*/, const Fallback& step) override {
    if (step.kind == FallbackKind::kPrecisionLowered) ++precision_steps_;
  }

  Replica Make(Precision precision, const FallbackPolicy& policy) {
    return {"model",
            std::make_unique<FakeExecutor>(device_),
            {"cuda:0", precision, 8, std::chrono::milliseconds(1)},
            policy,
            {}};
  }

  static BatchResult RunBatch(Replica& replica, int images) {
    Input input;
    return replica.Run(std::vector(images, &input), {});
  }

  FakeDevice device_;
  const FallbackPolicy allowing_{true, *this};
  const FallbackPolicy refusing_{false, *this};
  std::atomic<int> precision_steps_ = 0;
};

TEST_F(ReplicaTest, ARefusedStepChangesNothing) {
  int room = 8;
  device_.fault = [&](const Plan&, int images) {
    return images > room ? std::optional(FaultKind::kOutOfMemory) : std::nullopt;
  };
  Replica replica = Make(Precision::kFp32, refusing_);
  room = 0;
  EXPECT_THROW(RunBatch(replica, 8), Error);
  EXPECT_THROW(RunBatch(replica, 1), Error);
  room = 8;
  EXPECT_TRUE(std::get<BatchDone>(RunBatch(replica, 8)).execution.fallbacks.empty());
}

TEST_F(ReplicaTest, ASizeThatFoundNoRoomAtLoadIsCheckedAtItsFirstUse) {
  int room = 1;
  device_.fault = [&](const Plan&, int images) {
    return images > room ? std::optional(FaultKind::kOutOfMemory) : std::nullopt;
  };
  Replica replica = Make(Precision::kFp32, refusing_);
  room = 8;
  EXPECT_EQ(std::get<BatchDone>(RunBatch(replica, 5)).found.size(), 5);
}

TEST_F(ReplicaTest, ConcurrentFaultsTakeEachStepOnceAndFailNoBatch) {
  constexpr int kLanes = 4;
  constexpr int kBatchesEach = 1500;
  std::atomic<int> calls = 0;
  device_.fault = [&](const Plan& plan, int images) -> std::optional<FaultKind> {
    const int call = ++calls;
    if (call > 200 && plan.precision == Precision::kBf16) return FaultKind::kNoPrecision;
    if (call > 400 && plan.precision == Precision::kFp16) return FaultKind::kWrongResult;
    if (call > 1500) return FaultKind::kSticky;
    if (call % 97 < 3 || (call % 13 == 0 && images > 2)) return FaultKind::kOutOfMemory;
    return std::nullopt;
  };
  Replica replica = Make(Precision::kBf16, allowing_);

  std::atomic<int> served = 0;
  const auto lane = [&](int seed) {
    std::minstd_rand random(seed);
    for (int batch = 0; batch < kBatchesEach || replica.state() != ReplicaState::kLost; ++batch) {
      const int images = 1 + static_cast<int>(random() % replica.capacity().max_batch);
      served += std::holds_alternative<BatchDone>(RunBatch(replica, images)) ? 1 : 0;
      EXPECT_LE(replica.Steps().size(), 4);
    }
  };
  {
    std::vector<std::jthread> lanes(kLanes);
    for (int i = 0; i < kLanes; ++i) lanes[i] = std::jthread(lane, i + 1);
  }
  EXPECT_GT(served, 500);
  EXPECT_EQ(precision_steps_, 2);
  EXPECT_FALSE(replica.capacity().takes_work);
}

}  // namespace
}  // namespace boxserve
