#include "core/engine/engine.h"

#include <gmock/gmock.h>

#include <future>
#include <limits>
#include <random>
#include <thread>

#include "core/base/log.h"
#include "tests/support/fake_runtime.h"
#include "tests/support/temp_folder.h"

namespace boxserve {
namespace {

using namespace std::chrono_literals;
using ::testing::HasSubstr;

template <typename Condition>
void WaitUntil(Condition holds) {
  while (!holds()) std::this_thread::sleep_for(1ms);
}

// A 2 x 2 picture whose red the fake model returns as its score.
Request Picture(int red, std::string model = "") {
  static const std::vector<std::string> kPixels = [] {
    std::vector<std::string> all(256);
    for (int value = 0; value < 256; ++value) all[value].assign(12, static_cast<char>(value));
    return all;
  }();
  return {.model = std::move(model), .image = RawImage{kPixels.at(red), {2, 2}}};
}

Code CodeOf(const Outcome& outcome) {
  const auto* error = std::get_if<Error>(&outcome.result);
  return error != nullptr ? error->code() : Code::kOk;
}

std::string MessageOf(const Outcome& outcome) { return std::get<Error>(outcome.result).what(); }

const Detection& Found(const Outcome& outcome) {
  return std::get<Response>(outcome.result).detections.at(0);
}

class EngineTest : public ::testing::Test {
 protected:
  static constexpr int kHolds = 255;  // A picture of this red waits for Release.
  static constexpr int kThrows = 13;

  EngineTest() {
    log::Configure(log::Level::kOff, log::Format::kText);
    options_.models = folder_.path();
    options_.poll_interval = 2ms;
    folder_.Write("a.torchscript", "first");
    runtime_.before_batch = [this](const ModelSpec&, int, Inputs inputs) {
      for (const Input* input : inputs) {
        ++pictures_run_;
        if (input->image.rgb[0] == kThrows) throw std::runtime_error("unlucky");
        if (input->image.rgb[0] == kHolds) released_.wait(false);
      }
      return std::optional<Replay>();
    };
  }

  ~EngineTest() override { Release(); }

  void Start() {
    engine_.emplace(options_, std::make_unique<test::FakeRuntime>(runtime_), observer_);
    engine_->Start();
  }

  std::future<Outcome> Send(Request request) {
    auto promise = std::make_shared<std::promise<Outcome>>();
    auto future = promise->get_future();
    engine_->Detect(std::move(request),
                    [promise](Outcome outcome) { promise->set_value(std::move(outcome)); });
    return future;
  }

  Outcome Detect(Request request) { return Send(std::move(request)).get(); }

  std::future<Outcome> Hold(std::string model = "") {
    const int before = pictures_run_;
    auto held = Send(Picture(kHolds, std::move(model)));
    WaitUntil([&] { return pictures_run_ > before; });
    return held;
  }

  void Release() {
    released_ = true;
    released_.notify_all();
  }

  test::TempFolder folder_;
  EngineOptions options_;
  test::FakeRuntime::Options runtime_;
  Observer observer_;
  std::atomic<int> pictures_run_ = 0;
  std::atomic<bool> released_ = false;
  std::optional<Engine> engine_;
};

TEST_F(EngineTest, AnswersWithTheOnlyModelAndGeneratesAnId) {
  folder_.Write("stray.pt", "broken");
  Start();
  const Outcome outcome = Detect(Picture(51));
  EXPECT_EQ(outcome.model, "a");
  EXPECT_EQ(outcome.request_id.size(), 16);
  EXPECT_FLOAT_EQ(Found(outcome).score, 0.2F);
  EXPECT_EQ(Found(outcome).label, "first");
  EXPECT_EQ(CodeOf(Detect(Picture(51, "stray"))), Code::kFailedPrecondition);
}

TEST_F(EngineTest, SeveralModelsNeedANameOrADefault) {
  folder_.Write("faces/b.ts", "second");
  Start();
  EXPECT_THAT(MessageOf(Detect(Picture(1))), HasSubstr("--default-model"));
  const Outcome misspelt = Detect(Picture(1, "face/b"));
  EXPECT_THAT(MessageOf(misspelt), HasSubstr("Did you mean 'faces/b'"));
  EXPECT_EQ(misspelt.model, "") << "a caller's text must not become a metric label";

  options_.default_model = "faces/b";
  Start();
  EXPECT_EQ(Found(Detect(Picture(1))).label, "second");
}

TEST_F(EngineTest, BadOptionsAreRefusedByName) {
  Start();
  const auto refusal = [&](const std::function<void(Request&)>& spoil) {
    Request request = Picture(1);
    spoil(request);
    const Outcome outcome = Detect(request);
    EXPECT_EQ(CodeOf(outcome), Code::kInvalidArgument);
    return MessageOf(outcome);
  };
  constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
  EXPECT_THAT(refusal([&](Request& r) { r.min_score = kNan; }), HasSubstr("min_score"));
  EXPECT_THAT(refusal([](Request& r) { r.nms_iou = 1.5F; }), HasSubstr("nms_iou"));
  EXPECT_THAT(refusal([](Request& r) { r.max_detections = 0; }), HasSubstr("max_detections"));
  EXPECT_THAT(refusal([](Request& r) { r.labels = {"frist"}; }), HasSubstr("mean 'first'"));
  EXPECT_THAT(refusal([](Request& r) { r.with_masks = true; }), HasSubstr("with_masks"));
  EXPECT_THAT(refusal([](Request& r) { r.id.assign(300, 'x'); }), HasSubstr("request_id"));
  EXPECT_EQ(pictures_run_, 0);
}

TEST_F(EngineTest, APictureThatBreaksTheModelFailsAlone) {
  Start();
  Hold();
  std::vector<std::future<Outcome>> replies;
  for (const int red : {10, kThrows, 20}) replies.push_back(Send(Picture(red)));
  Release();
  EXPECT_FLOAT_EQ(Found(replies[0].get()).score, 10 / 255.0F);
  EXPECT_THAT(MessageOf(replies[1].get()), HasSubstr("unlucky"));
  EXPECT_FLOAT_EQ(Found(replies[2].get()).score, 20 / 255.0F);
}

TEST_F(EngineTest, ExpiredAndCancelledRequestsNeverRun) {
  Start();
  Hold();
  Request hurried = Picture(1);
  hurried.deadline = Clock::now() + 20ms;
  EXPECT_EQ(CodeOf(Detect(hurried)), Code::kDeadlineExceeded);

  Request abandoned = Picture(1);
  const auto cancelled = std::make_shared<std::atomic<bool>>();
  abandoned.cancelled = cancelled;
  auto reply = Send(abandoned);
  *cancelled = true;
  EXPECT_EQ(CodeOf(reply.get()), Code::kCancelled);
  EXPECT_EQ(pictures_run_, 1);
}

TEST_F(EngineTest, AFullQueueRefusesWithAHintAndSparesOtherModels) {
  options_.limits.max_queue = 2;
  folder_.Write("b.torchscript", "second");
  Start();
  Hold("a");
  auto queued = Send(Picture(1, "a"));
  const Outcome refused = Detect(Picture(1, "a"));
  EXPECT_EQ(CodeOf(refused), Code::kResourceExhausted);
  EXPECT_THAT(MessageOf(refused), HasSubstr("--max-queue"));
  EXPECT_GT(std::get<Error>(refused.result).retry_after(), 0ms);
  EXPECT_EQ(engine_->GetModel("a").queue_depth, 2);
  EXPECT_EQ(CodeOf(Detect(Picture(1, "b"))), Code::kOk);
  Release();
  EXPECT_EQ(CodeOf(queued.get()), Code::kOk);
}

TEST_F(EngineTest, EachLimitOnWorkInFlightNamesItsFlag) {
  const std::map<std::string, Limits> limits = {
      {"--max-requests-in-flight", {.max_requests_in_flight = 1}},
      {"--max-bytes-in-flight", {.max_bytes_in_flight = 23}},
      {"--max-pixels-in-flight", {.max_pixels_in_flight = 7}}};
  for (const auto& [flag, limit] : limits) {
    options_.limits = limit;
    Start();
    released_ = false;
    auto held = Hold();
    EXPECT_THAT(MessageOf(Detect(Picture(1))), HasSubstr(flag));
    Release();
    held.get();
    EXPECT_EQ(CodeOf(Detect(Picture(1))), Code::kOk);
  }
}

TEST_F(EngineTest, TilesShareABatchAndCountTowardAdmission) {
  options_.limits.max_queue = 4;
  Start();
  const std::string pixels(3 * 96 * 32, static_cast<char>(kHolds));
  auto tiled = Send({.image = RawImage{pixels, {96, 32}}, .tiling = Tiling{32, 0}});
  EXPECT_EQ(engine_->InFlight().pixels, 2 * 96 * 32);
  EXPECT_EQ(engine_->GetModel("a").queue_depth, 2) << "one request takes half the queue at most";
  Release();
  const Response response = std::get<Response>(tiled.get().result);
  EXPECT_EQ(response.execution.tile_count, 3);
  EXPECT_EQ(response.execution.batch_size, 3);
  ASSERT_EQ(response.detections.size(), 1);
  EXPECT_EQ(response.detections[0].box.x2, 96);
}

TEST_F(EngineTest, AReplayForTheCpuGoesThere) {
  runtime_.lanes = {{}, {}};
  runtime_.before_batch = [](const ModelSpec&, int device, Inputs) {
    return device == 0 ? std::optional(Replay{.on_cpu = true}) : std::nullopt;
  };
  Start();
  EXPECT_EQ(std::get<Response>(Detect(Picture(1)).result).execution.device, "fake:1");
}

TEST_F(EngineTest, DrainingFinishesWhatWasAcceptedAndRefusesTheRest) {
  Start();
  Hold();
  auto queued = Send(Picture(1));
  std::jthread drain([&] { engine_->Drain(); });
  WaitUntil([&] { return !engine_->Ready(); });
  EXPECT_EQ(CodeOf(Detect(Picture(1))), Code::kUnavailable);
  Release();
  drain.join();
  ASSERT_EQ(queued.wait_for(0s), std::future_status::ready);
  EXPECT_EQ(CodeOf(queued.get()), Code::kOk);
}

TEST_F(EngineTest, AReloadLeavesRunningRequestsTheirModel) {
  Start();
  auto held = Hold();
  folder_.Write("a.torchscript", "second");
  WaitUntil([&] { return engine_->GetModel("a").generation == 2; });
  EXPECT_EQ(Found(Detect(Picture(1))).label, "second");
  Release();
  EXPECT_EQ(Found(held.get()).label, "first");
}

TEST_F(EngineTest, ABrokenReplacementLeavesTheOldModelServing) {
  Start();
  folder_.Write("a.torchscript", "broken");
  WaitUntil([&] { return !engine_->GetModel("a").error.empty(); });
  EXPECT_EQ(engine_->GetModel("a").state, ModelState::kReady);
  EXPECT_EQ(Found(Detect(Picture(1))).label, "first");

  std::filesystem::remove(folder_.path() / "a.torchscript");
  WaitUntil([&] { return engine_->ListModels().empty(); });
  EXPECT_FALSE(engine_->Ready());
}

TEST_F(EngineTest, ALabelFileIsWatchedEvenBeforeItExists) {
  folder_.Write("a.yaml", "labels: names.txt");
  Start();
  EXPECT_EQ(engine_->GetModel("a").state, ModelState::kFailed);
  for (const std::string label : {"cat", "dog"}) {
    folder_.Write("names.txt", label);
    WaitUntil([&] { return engine_->GetModel("a").spec.labels == std::vector{label}; });
  }
}

TEST_F(EngineTest, AYamlInTheConfigFolderReplacesTheModelsOwn) {
  const test::TempFolder config;
  folder_.Write("a.yaml", "labels: [beside]");
  config.Write("a.yaml", "labels: [mounted]");
  options_.model_config = config.path();
  Start();
  EXPECT_EQ(Found(Detect(Picture(1))).label, "mounted");
}

TEST_F(EngineTest, EveryRequestIsAnsweredOnceThroughReloadsCancelsAndReplays) {
  constexpr int kClients = 4;
  constexpr int kEach = 400;
  runtime_.lanes = {{.total = 3, .per_target = 2}};
  runtime_.before_batch = [&](const ModelSpec&, int, Inputs) {
    return ++pictures_run_ % 7 == 0 ? std::optional(Replay{}) : std::nullopt;
  };
  Start();
  std::vector<std::atomic<int>> answers(kClients * kEach);
  std::atomic<int> served = 0;
  const auto client = [&](int index) {
    std::minstd_rand random(index + 1);
    for (int i = 0; i < kEach; ++i) {
      const int red = 1 + static_cast<int>(random() % 200);
      Request request = Picture(red, "a");
      const auto cancelled = std::make_shared<std::atomic<bool>>();
      request.cancelled = cancelled;
      engine_->Detect(request, [&, red, slot = index * kEach + i](const Outcome& outcome) {
        ++answers[slot];
        if (CodeOf(outcome) != Code::kOk) return;
        ++served;
        EXPECT_FLOAT_EQ(Found(outcome).score, red / 255.0F);
      });
      *cancelled = random() % 10 == 0;
      WaitUntil([&] { return engine_->InFlight().requests < 24; });
    }
  };
  {
    std::vector<std::jthread> clients(kClients);
    for (int i = 0; i < kClients; ++i) clients[i] = std::jthread(client, i);
    for (int generation = 2; generation <= 20; ++generation) {
      folder_.Write("a.torchscript", "version" + std::to_string(generation));
      engine_->Reload();
      WaitUntil([&] { return engine_->GetModel("a").generation >= generation; });
    }
  }
  engine_->Drain();
  for (const auto& count : answers) ASSERT_EQ(count, 1);
  EXPECT_GT(served, kClients * kEach * 8 / 10);
  EXPECT_EQ(engine_->InFlight().pixels, 0);
}

}  // namespace
}  // namespace boxserve
