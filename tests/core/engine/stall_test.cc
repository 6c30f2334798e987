#include "tests/core/engine/engine_fixture.h"

namespace boxserve::test {
namespace {

class StallTest : public EngineTest {
 protected:
  // Long enough that a busy machine does not make an ordinary run stall.
  StallTest() { options_.device.stall_timeout = 500ms; }
};

TEST_F(StallTest, ALoopingImageIsAnsweredAndItsBatchIsStillServed) {
  Start();
  auto replies = SendAsOneBatch({10, kLoops, 20});
  EXPECT_FLOAT_EQ(FirstBox(replies[0].get()).score, 10 / 255.0F);
  const Outcome stalled = replies[1].get();
  EXPECT_EQ(CodeOf(stalled), Code::kInternal);
  EXPECT_THAT(MessageOf(stalled), HasSubstr("--stall-timeout"));
  EXPECT_FLOAT_EQ(FirstBox(replies[2].get()).score, 20 / 255.0F);
  EXPECT_EQ(largest_batch_, 3);

  WaitUntil([&] { return engine_->InFlight().pixels == 0; });
  // Its error speaks of its latest run, and the looping image may have been the last of the three.
  EXPECT_EQ(CodeOf(Send(TinyImage(10)).get()), Code::kOk);
  const ModelInfo model = engine_->GetModel("a");
  EXPECT_EQ(std::tuple(model.state, model.stalled_runs, model.stuck_runs, model.error),
            std::tuple(ModelState::kReady, 2, 0, ""));
  EXPECT_EQ(engine_->ReasonToRestart(), std::nullopt);
}

TEST_F(StallTest, OtherModelsAreServedWhileSeveralLoop) {
  options_.device.stall_timeout = 0s;
  for (const char* file : {"b.ts", "c.ts", "d.ts"}) folder_.Write(file, "other");
  Start();
  std::vector<std::future<Outcome>> looping;
  for (const char* name : {"a", "b", "c"}) {
    looping.push_back(Hold(name, kLoops));
    looping.push_back(Send(TinyImage(kLoops, name)));
  }
  for (int i = 0; i < 10; ++i) EXPECT_EQ(CodeOf(Detect(TinyImage(1, "d"))), Code::kOk);
  EXPECT_TRUE(std::ranges::all_of(looping, IsPending));
  EXPECT_EQ(images_run_, 3 + 10) << "a spare lane is only for a model that has none";
}

TEST_F(StallTest, OneTileThatStallsCallsOffTheOthers) {
  runtime_.max_batch = 1;
  Start();
  const std::string pixels(3 * 96 * 32, static_cast<char>(kLoops));
  const Outcome outcome = Detect({.image = RawImage{pixels, {96, 32}}, .tiling = Tiling{32, 0}});
  EXPECT_EQ(CodeOf(outcome), Code::kInternal);
  EXPECT_EQ(images_run_, 1);
  EXPECT_THAT(engine_->GetModel("a").error, HasSubstr("stalled"));
}

TEST_F(StallTest, RunsThatCannotBeStoppedAreBoundedAndAskForARestart) {
  folder_.Write("b.ts", "second");
  Start();
  for (int stuck = 1; stuck <= 4; ++stuck) {
    EXPECT_EQ(CodeOf(Detect(TinyImage(kHolds, "a"))), Code::kInternal);
    EXPECT_EQ(engine_->InFlight().pixels, 4 * stuck);
  }
  WaitUntil([&] { return engine_->GetModel("a").stuck_runs == 4; });
  EXPECT_NE(engine_->ReasonToRestart(), std::nullopt);
  EXPECT_EQ(engine_->GetModel("a").state, ModelState::kFailed);
  EXPECT_EQ(CodeOf(Detect(TinyImage(kHolds, "a"))), Code::kUnavailable);
  EXPECT_EQ(CodeOf(Detect(TinyImage(1, "b"))), Code::kOk);

  Release();  // They go on to read their images, whose requests are long gone.
  WaitUntil([&] { return engine_->InFlight().pixels == 0; });
  EXPECT_EQ(engine_->ReasonToRestart(), std::nullopt);
  EXPECT_EQ(CodeOf(Detect(TinyImage(1, "a"))), Code::kOk);
}

TEST_F(StallTest, AGpuIsLeftToItsRuntime) {
  options_.device.stall_timeout = 1ms;
  runtime_.lanes = {{}, {}};
  Start();
  auto held = Hold();
  EXPECT_EQ(held.wait_for(200ms), std::future_status::timeout);
  Release();
  EXPECT_EQ(CodeOf(held.get()), Code::kOk);
}

TEST_F(StallTest, AGpuThatHoldsUpADrainLeavesItsWorkToTheCpu) {
  options_.drain_timeout = 500ms;
  runtime_.lanes = {{}, {}};
  runtime_.before_batch = [hook = runtime_.before_batch](int device, Inputs inputs,
                                                         const std::stop_token& stop) {
    return device == 0 ? hook(device, inputs, stop) : std::nullopt;
  };
  Start();
  auto held = Hold();
  auto queued = Send(TinyImage(kHolds));
  engine_->Drain();
  EXPECT_EQ(std::get<Response>(held.get().result).execution.device, "fake:1");
  EXPECT_EQ(std::get<Response>(queued.get().result).execution.device, "fake:1");
  EXPECT_EQ(images_run_, 1) << "the GPU was tried again";
  Release();
}

TEST_F(StallTest, AnEngineEndsWithoutARunThatCannotBeStopped) {
  options_.device.stall_timeout = 0s;
  options_.drain_timeout = 50ms;
  Start();
  auto held = Hold();
  auto queued = Send(TinyImage(kHolds));
  engine_.reset();
  EXPECT_EQ(CodeOf(held.get()), Code::kUnavailable);
  EXPECT_EQ(CodeOf(queued.get()), Code::kUnavailable);
  EXPECT_EQ(images_run_, 1);

  EXPECT_EQ(in_memory_, 1);
  Release();
  WaitUntil([&] { return in_memory_ == 0; });
}

TEST_F(StallTest, RunsThatEndAroundTheTimeoutAreAnsweredOnce) {
  options_.device.stall_timeout = 2ms;
  runtime_.lanes = {{.total = 3, .per_target = 2}};
  runtime_.before_batch = [](int, Inputs inputs, const std::stop_token&) {
    std::this_thread::sleep_for(inputs[0]->image.rgb[0] * 20us);
    return std::optional<Replay>();
  };
  Start();
  std::vector<std::atomic<int>> answers(200);
  for (int red = 0; red < 200; ++red) {
    engine_->Detect(TinyImage(red), [&, red](const Outcome&) { ++answers[red]; });
    WaitUntil([&] { return engine_->InFlight().requests < 8; });
  }
  engine_->Drain();
  EXPECT_GT(engine_->GetModel("a").stalled_runs, 0);
  engine_.reset();
  for (const auto& count : answers) ASSERT_EQ(count, 1);
}

}  // namespace
}  // namespace boxserve::test
