#include <limits>
#include <random>

#include "tests/core/engine/engine_fixture.h"

namespace boxserve::test {
namespace {

TEST_F(EngineTest, AnswersWithTheOnlyModelAndGeneratesAnId) {
  folder_.Write("stray.pt", "broken");
  Start();
  const Outcome outcome = Detect(TinyImage(51));
  EXPECT_EQ(outcome.model, "a");
  EXPECT_EQ(outcome.request_id.size(), 16);
  EXPECT_FLOAT_EQ(FirstBox(outcome).score, 0.2F);
  EXPECT_EQ(FirstBox(outcome).label, "first");
  EXPECT_EQ(CodeOf(Detect(TinyImage(51, "stray"))), Code::kFailedPrecondition);
}

TEST_F(EngineTest, SeveralModelsNeedANameOrADefault) {
  folder_.Write("faces/b.ts", "second");
  Start();
  EXPECT_THAT(MessageOf(Detect(TinyImage(1))), HasSubstr("--default-model"));
  const Outcome misspelt = Detect(TinyImage(1, "face/b"));
  EXPECT_THAT(MessageOf(misspelt), HasSubstr("Did you mean 'faces/b'"));
  EXPECT_EQ(misspelt.model, "") << "a caller's text must not become a metric label";

  options_.default_model = "faces/b";
  Start();
  EXPECT_EQ(FirstBox(Detect(TinyImage(1))).label, "second");
}

TEST_F(EngineTest, BadOptionsAreRefusedByName) {
  Start();
  const auto refusal = [&](const std::function<void(Request&)>& spoil) {
    Request request = TinyImage(1);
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
  EXPECT_EQ(images_run_, 0);
}

TEST_F(EngineTest, AnImageThatBreaksTheModelFailsAlone) {
  Start();
  auto replies = SendAsOneBatch({10, kThrows, 20});
  EXPECT_FLOAT_EQ(FirstBox(replies[0].get()).score, 10 / 255.0F);
  EXPECT_THAT(MessageOf(replies[1].get()), HasSubstr("unlucky"));
  EXPECT_FLOAT_EQ(FirstBox(replies[2].get()).score, 20 / 255.0F);
  EXPECT_EQ(largest_batch_, 3);
}

TEST_F(EngineTest, ExpiredAndCancelledRequestsNeverRun) {
  Start();
  Hold();
  Request hurried = TinyImage(1);
  hurried.deadline = Clock::now() + 20ms;
  EXPECT_EQ(CodeOf(Detect(hurried)), Code::kDeadlineExceeded);

  Request abandoned = TinyImage(1);
  const auto cancelled = std::make_shared<std::atomic<bool>>();
  abandoned.cancelled = cancelled;
  auto reply = Send(abandoned);
  *cancelled = true;
  EXPECT_EQ(CodeOf(reply.get()), Code::kCancelled);
  EXPECT_EQ(images_run_, 1);
}

TEST_F(EngineTest, AFullQueueRefusesWithAHintAndSparesOtherModels) {
  options_.limits.max_queue = 2;
  folder_.Write("b.torchscript", "second");
  Start();
  Hold("a");
  auto queued = Send(TinyImage(1, "a"));
  const Outcome refused = Detect(TinyImage(1, "a"));
  EXPECT_EQ(CodeOf(refused), Code::kResourceExhausted);
  EXPECT_THAT(MessageOf(refused), HasSubstr("--max-queue"));
  EXPECT_GT(std::get<Error>(refused.result).retry_after(), 0ms);
  EXPECT_EQ(engine_->GetModel("a").queue_depth, 2);
  EXPECT_EQ(CodeOf(Detect(TinyImage(1, "b"))), Code::kOk);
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
    EXPECT_THAT(MessageOf(Detect(TinyImage(1))), HasSubstr(flag));
    Release();
    held.get();
    EXPECT_EQ(CodeOf(Detect(TinyImage(1))), Code::kOk);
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

TEST_F(EngineTest, TheWholeMessageAndTheEnlargedTilesAreCharged) {
  runtime_.network_size = {64, 64};
  Start();
  const std::string pixels(3 * 96 * 32, static_cast<char>(kHolds));
  auto tiled =
      Send({.image = RawImage{pixels, {96, 32}}, .tiling = Tiling{32, 0}, .other_bytes = 500});
  EXPECT_EQ(engine_->InFlight().pixels, 4 * 64 * 64);
  EXPECT_EQ(engine_->InFlight().bytes, 3 * 96 * 32 + 500);
  Release();
  tiled.get();
  EXPECT_EQ(engine_->InFlight().pixels + engine_->InFlight().bytes, 0);

  Request padded = TinyImage(1);
  padded.other_bytes = options_.limits.max_bytes_in_flight;
  EXPECT_EQ(CodeOf(Detect(padded)), Code::kResourceExhausted);
}

TEST_F(EngineTest, ALimitForOnePassDoesNotLimitTheMergedList) {
  // Each pass sees a row of `crowd` specks at a height of its own, and gives four at most.
  int crowd = 4;
  runtime_.on_load = [](ModelSpec& spec, const std::stop_token&) {
    spec.max_detections = 4;
    spec.most_detections = 4;
  };
  runtime_.find = [&](const Input& input) {
    Found found = {.truncated = crowd > input.params.max_detections};
    const float y = input.original.width == 32 ? 4 : 20;
    for (int i = 0; i < std::min(crowd, input.params.max_detections); ++i) {
      found.detections.push_back({.box = {4.0F + 4 * i, y, 6.0F + 4 * i, y + 2}, .score = 0.9F});
    }
    return found;
  };
  Start();
  const std::string pixels(3 * 96 * 32, 0);
  const auto tiled = [&](std::optional<int> limit) {
    const Request request = {
        .image = RawImage{pixels, {96, 32}}, .max_detections = limit, .tiling = Tiling{32, 0}};
    const Response response = std::get<Response>(Detect(request).result);
    return std::pair(static_cast<int>(response.detections.size()), response.truncated);
  };
  EXPECT_EQ(tiled({}), std::pair(16, false));
  EXPECT_EQ(tiled(16), std::pair(16, false));
  EXPECT_EQ(tiled(15), std::pair(15, true));
  EXPECT_FALSE(std::get<Response>(Detect(TinyImage(1)).result).truncated);
  crowd = 5;
  EXPECT_EQ(tiled(1000), std::pair(16, true));
  EXPECT_TRUE(std::get<Response>(Detect(TinyImage(1)).result).truncated);

  Request whole = TinyImage(1);
  whole.max_detections = 5;
  EXPECT_EQ(CodeOf(Detect(whole)), Code::kInvalidArgument);
}

TEST_F(EngineTest, AReplayForTheCpuGoesThere) {
  runtime_.lanes = {{}, {}};
  runtime_.before_batch = [](int device, Inputs, const std::stop_token&) {
    return device == 0 ? std::optional(Replay{.on_cpu = true}) : std::nullopt;
  };
  Start();
  EXPECT_EQ(std::get<Response>(Detect(TinyImage(1)).result).execution.device, "fake:1");
}

TEST_F(EngineTest, DrainingFinishesWhatWasAcceptedAndRefusesTheRest) {
  Start();
  Hold();
  auto queued = Send(TinyImage(1));
  std::jthread drain([&] { engine_->Drain(); });
  WaitUntil([&] { return !engine_->Ready(); });
  EXPECT_EQ(CodeOf(Detect(TinyImage(1))), Code::kUnavailable);
  Release();
  drain.join();
  ASSERT_EQ(queued.wait_for(0s), std::future_status::ready);
  EXPECT_EQ(CodeOf(queued.get()), Code::kOk);
}

TEST_F(EngineTest, EveryRequestIsAnsweredOnceThroughReloadsCancelsAndReplays) {
  constexpr int kClients = 4;
  constexpr int kEach = 400;
  runtime_.lanes = {{.total = 3, .per_target = 2}};
  runtime_.before_batch = [&](int, Inputs, const std::stop_token&) {
    return ++images_run_ % 7 == 0 ? std::optional(Replay{}) : std::nullopt;
  };
  Start();
  std::vector<std::atomic<int>> answers(kClients * kEach);
  std::atomic<int> served = 0;
  const auto client = [&](int index) {
    std::minstd_rand random(index + 1);
    for (int i = 0; i < kEach; ++i) {
      const int red = 1 + static_cast<int>(random() % 200);
      Request request = TinyImage(red, "a");
      const auto cancelled = std::make_shared<std::atomic<bool>>();
      request.cancelled = cancelled;
      engine_->Detect(request, [&, red, slot = index * kEach + i](const Outcome& outcome) {
        ++answers[slot];
        if (CodeOf(outcome) != Code::kOk) return;
        ++served;
        EXPECT_FLOAT_EQ(FirstBox(outcome).score, red / 255.0F);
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
}  // namespace boxserve::test
