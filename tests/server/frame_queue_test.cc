#include "server/track/frame_queue.h"

#include <gmock/gmock.h>

#include <atomic>
#include <latch>
#include <thread>

#include "core/scheduling/worker_pool.h"

namespace boxserve {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

OwnedRequest FrameFor(std::string model = "", size_t bytes = 1) {
  return {{.model = std::move(model)}, std::string(bytes, 'x')};
}

Outcome Overload() {
  return {.result =
              Error(Code::kResourceExhausted, "full").WithRetryAfter(std::chrono::seconds(1))};
}

// Notes the calls, and leaves every event to the test.
struct ManualCamera : FrameQueue::Host {
  ManualCamera(std::shared_ptr<Turns> turns, bool live)
      : queue(std::make_shared<FrameQueue>(*this, std::move(turns), live)) {}

  void Run(uint64_t number, OwnedRequest /*frame*/, std::function<void(Outcome)> done) override {
    ran.push_back(number);
    running.push_back(std::move(done));
  }
  void After(std::chrono::milliseconds /*delay*/, std::function<void()> then) override {
    resume = std::move(then);
  }
  void Complete(uint64_t number, Outcome outcome) override {
    (std::holds_alternative<Error>(outcome.result) ? failed : served).push_back(number);
  }
  void Skip(uint64_t number, std::string /*request_id*/) override { skipped.push_back(number); }
  Outcome Refuse(Error error, const std::string& /*request_id*/) override {
    return {.result = std::move(error)};
  }

  void Send(int count, const OwnedRequest& frame = FrameFor()) {
    for (int i = 0; i < count; ++i) queue->Push(sent++, frame);
  }

  void Answer(Outcome outcome = {}) {
    const auto done = std::move(running.front());
    running.pop_front();
    done(std::move(outcome));
  }

  std::shared_ptr<FrameQueue> queue;
  uint64_t sent = 0;
  std::deque<std::function<void(Outcome)>> running;
  std::function<void()> resume;
  std::vector<uint64_t> ran, served, failed, skipped;
};

std::shared_ptr<Turns> TurnsOf(int count) {
  return std::make_shared<Turns>(Limits{.max_bytes_in_flight = 1000, .max_queue = 2 * count});
}

TEST(FrameQueue, TheNewestFrameOfALiveCallWins) {
  ManualCamera camera(TurnsOf(8), true);
  camera.Send(5);
  EXPECT_THAT(camera.skipped, ElementsAre(1, 2, 3));
  EXPECT_THAT(camera.ran, ElementsAre(0));
  camera.Answer();
  camera.Answer();
  EXPECT_THAT(camera.served, ElementsAre(0, 4));
}

TEST(FrameQueue, AnyOtherCallRunsEveryFrameSideBySide) {
  ManualCamera file(TurnsOf(3), false);
  file.Send(4);
  EXPECT_THAT(file.ran, ElementsAre(0, 1, 2));
  for (int i = 0; i < 4; ++i) file.Answer();
  EXPECT_THAT(file.served, ElementsAre(0, 1, 2, 3));
}

TEST(FrameQueue, AFrameThatMeetsOverloadRunsAgainUnlessANewerOneHasCome) {
  for (const bool live : {false, true}) {
    ManualCamera camera(TurnsOf(1), live);
    camera.Send(2);
    camera.Answer(Overload());
    EXPECT_THAT(camera.running, IsEmpty());
    std::exchange(camera.resume, nullptr)();
    while (!camera.running.empty()) camera.Answer();
    EXPECT_EQ(camera.served, (live ? std::vector<uint64_t>{1} : std::vector<uint64_t>{0, 1}));
    EXPECT_THAT(camera.failed, IsEmpty());
  }
}

TEST(FrameQueue, MoreCamerasThanTurnsAreServedEquallyHoweverFastEachSends) {
  const auto turns = TurnsOf(3);
  std::deque<ManualCamera> cameras;
  for (int i = 0; i < 10; ++i) cameras.emplace_back(turns, true);
  std::deque<ManualCamera*> engine;  // It answers in the order in which it was asked.
  for (int step = 0; step < 300; ++step) {
    for (int i = 0; i < std::ssize(cameras); ++i) {
      ManualCamera& camera = cameras[i];
      camera.Send(1 + i);
      if (!camera.running.empty() && std::ranges::count(engine, &camera) == 0) {
        engine.push_back(&camera);
      }
    }
    ASSERT_EQ(engine.size(), 3);
    engine.front()->Answer();
    engine.pop_front();
  }
  for (const ManualCamera& camera : cameras) EXPECT_NEAR(camera.served.size(), 30, 1);
}

TEST(FrameQueue, ASlowModelHoldsUpNoOtherModelsCameras) {
  const auto turns = TurnsOf(1);
  ManualCamera slow(turns, false);
  ManualCamera other(turns, true);
  slow.Send(3, FrameFor("slow"));
  other.Send(1, FrameFor("quick"));
  EXPECT_THAT(other.ran, ElementsAre(0));
}

TEST(FrameQueue, WaitingFramesAreBoundedInBytes) {
  ManualCamera file(TurnsOf(1), false);
  file.Send(3, FrameFor("", 400));
  EXPECT_THAT(file.failed, ElementsAre(2));
  file.Answer();
  file.Send(1, FrameFor("", 400));
  while (!file.running.empty()) file.Answer();
  EXPECT_THAT(file.served, ElementsAre(0, 1, 3));
}

constexpr int kThreadedFrames = 300;

struct ThreadedCamera : FrameQueue::Host {
  ThreadedCamera(WorkerPool& pool, std::latch& all_ended) : pool(pool), all_ended(all_ended) {}

  void Run(uint64_t /*number*/, OwnedRequest /*frame*/,
           std::function<void(Outcome)> done) override {
    const int run = runs++;
    if (run % 7 == 0) return done(Overload());
    if (run % 5 == 0) return done({});
    pool.Post([done = std::move(done)] { done({}); });
  }
  void After(std::chrono::milliseconds /*delay*/, std::function<void()> resume) override {
    pool.Post(std::move(resume));
  }
  void Complete(uint64_t number, Outcome /*outcome*/) override { Skip(number, ""); }
  void Skip(uint64_t number, std::string /*request_id*/) override {
    ++endings[number];
    all_ended.count_down();
  }
  Outcome Refuse(Error /*error*/, const std::string& /*request_id*/) override { return {}; }

  WorkerPool& pool;
  std::latch& all_ended;
  std::atomic<int> runs = 0;
  std::vector<int> endings = std::vector<int>(kThreadedFrames);
};

TEST(FrameQueue, EveryFrameEndsOnceWhenEventsRace) {
  constexpr int kCameras = 6;
  const auto turns = TurnsOf(2);
  std::latch all_ended(kCameras * kThreadedFrames);
  std::deque<ThreadedCamera> cameras;
  {
    WorkerPool pool(3);
    std::vector<std::jthread> senders;
    for (int i = 0; i < kCameras; ++i) {
      const auto queue =
          std::make_shared<FrameQueue>(cameras.emplace_back(pool, all_ended), turns, i % 2 == 0);
      senders.emplace_back([queue] {
        for (int frame = 0; frame < kThreadedFrames; ++frame) queue->Push(frame, FrameFor());
      });
    }
    all_ended.wait();
  }
  for (const ThreadedCamera& camera : cameras) EXPECT_THAT(camera.endings, ::testing::Each(1));
}

}  // namespace
}  // namespace boxserve
