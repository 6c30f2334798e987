#include <random>

#include "tests/core/engine/engine_fixture.h"

namespace boxserve::test {
namespace {

using ::testing::ElementsAre;

// The models "a" to "d", with room for two.
class OnDemandTest : public EngineTest {
 protected:
  OnDemandTest() {
    options_.load = LoadPolicy::kOnDemand;
    options_.model_memory_limit_bytes = 2 * FakeRuntime::kModelBytes;
    for (const std::string name : {"a", "b", "c", "d"}) Write(name, name);
  }

  // The file's size is the guess at what a model takes before its first load.
  void Write(const std::string& name, std::string word) const {
    word.resize(FakeRuntime::kModelBytes, ' ');
    folder_.Write(name + ".torchscript", word);
  }

  std::string LabelFrom(const std::string& model) {
    return FirstBox(Detect(TinyImage(1, model))).label;
  }

  std::vector<std::string> Loaded() const {
    std::vector<std::string> names;
    for (const ModelInfo& model : engine_->ListModels()) {
      if (model.state == ModelState::kReady && !model.unloaded) names.push_back(model.name);
    }
    return names;
  }

  // A request's hold on its model ends just after its reply.
  void Use(const std::vector<std::string>& models) {
    for (const std::string& model : models) {
      EXPECT_EQ(CodeOf(Detect(TinyImage(1, model))), Code::kOk) << model;
      WaitForScans();
    }
  }
};

TEST_F(OnDemandTest, ModelsAreReadyUnloadedAndTheLeastRecentlyUsedIsEvicted) {
  std::atomic<int> releases = 0;
  runtime_.on_release_working_memory = [&] { ++releases; };
  Start();
  EXPECT_TRUE(engine_->Ready());
  EXPECT_EQ(loads_begun_, 0);
  EXPECT_EQ(engine_->GetModel("a").state, ModelState::kReady);
  EXPECT_EQ(CodeOf(Detect(TinyImage(1))), Code::kInvalidArgument) << "none is the default";

  Use({"a", "b", "a", "c"});
  EXPECT_THAT(Loaded(), ElementsAre("a", "c"));
  EXPECT_THAT(engine_->GetModel("b").spec.labels, ElementsAre("b"));
  EXPECT_EQ(releases.load(), 1);
  Use({"b"});
  EXPECT_THAT(Loaded(), ElementsAre("b", "c"));
  EXPECT_EQ(engine_->GetModel("b").generation, 1);
  EXPECT_EQ(most_in_memory_, 2);
  engine_.reset();
}

TEST_F(OnDemandTest, EagerLoadingChecksEveryModelAndKeepsWhatFits) {
  options_.load = LoadPolicy::kEager;
  Write("d", "broken");
  Start();
  EXPECT_EQ(engine_->GetModel("d").state, ModelState::kFailed);
  EXPECT_TRUE(engine_->GetModel("a").unloaded);
  EXPECT_EQ(engine_->GetModel("a").spec.variant, "a");
  EXPECT_EQ(LabelFrom("a"), "a");
  EXPECT_EQ(most_in_memory_, 2);
}

TEST_F(OnDemandTest, AModelInUseIsNotCountedAsFreed) {
  options_.model_memory_limit_bytes = FakeRuntime::kModelBytes;
  Start();
  auto held = Hold("a");
  auto waiting = Send(TinyImage(1, "b"));
  WaitUntil([&] { return engine_->GetModel("a").unloaded; });
  auto again = Send(TinyImage(1, "a"));
  EXPECT_EQ(waiting.wait_for(100ms), std::future_status::timeout);
  Release();
  EXPECT_EQ(FirstBox(held.get()).label, "a");
  EXPECT_EQ(FirstBox(waiting.get()).label, "b");
  EXPECT_EQ(FirstBox(again.get()).label, "a");
  EXPECT_EQ(most_in_memory_, 1);
}

TEST_F(OnDemandTest, AModelAboveTheLimitIsServedAlone) {
  options_.model_memory_limit_bytes = 1;
  Start();
  Use({"a", "b"});
  EXPECT_THAT(Loaded(), ElementsAre("b"));
  EXPECT_EQ(most_in_memory_, 1);
}

TEST_F(OnDemandTest, WaitingIsAdmittedAndEndsWithTheDeadlineOrACancellation) {
  options_.limits.max_queue = 3;
  Write("a", "holds");
  Start();
  Request hurried = TinyImage(1, "a");
  hurried.deadline = Clock::now() + 20ms;
  EXPECT_EQ(CodeOf(Detect(hurried)), Code::kDeadlineExceeded);

  Request abandoned = TinyImage(1, "a");
  const auto cancelled = std::make_shared<std::atomic<bool>>();
  abandoned.cancelled = cancelled;
  auto first = Send(abandoned);
  auto patient = Send(TinyImage(1, "a"));
  Request mistaken = TinyImage(1, "a");
  mistaken.labels = {"absent"};
  auto refused = Send(mistaken);
  EXPECT_EQ(CodeOf(Detect(TinyImage(1, "a"))), Code::kResourceExhausted);
  *cancelled = true;
  EXPECT_EQ(CodeOf(first.get()), Code::kCancelled);

  Release();
  EXPECT_EQ(CodeOf(patient.get()), Code::kOk);
  EXPECT_EQ(CodeOf(refused.get()), Code::kInvalidArgument);
  EXPECT_EQ(loads_begun_, 1);
}

TEST_F(OnDemandTest, TilesAreChargedOnceTheModelHasLoaded) {
  Start();
  const std::string pixels(3 * 96 * 32, static_cast<char>(kHolds));
  auto tiled = Send({.model = "a", .image = RawImage{pixels, {96, 32}}, .tiling = Tiling{32, 0}});
  WaitUntil([&] { return images_run_ > 0; });
  EXPECT_EQ(engine_->InFlight().pixels, 2 * 96 * 32);
  Release();
  tiled.get();
  EXPECT_EQ(engine_->InFlight().pixels, 0);
}

TEST_F(OnDemandTest, AWaitingRequestIsAnsweredWhenItsModelGoesOrTheEngineDrains) {
  options_.drain_timeout = 500ms;
  Write("a", "loops");
  Write("b", "loops");
  Start();
  auto removed = Send(TinyImage(1, "a"));
  WaitUntil([&] { return loads_begun_ == 1; });
  std::filesystem::remove(folder_.path() / "a.torchscript");
  EXPECT_EQ(CodeOf(removed.get()), Code::kNotFound);

  auto loads = Send(TinyImage(1, "c"));
  auto hangs = Send(TinyImage(1, "b"));
  engine_->Drain();
  EXPECT_EQ(CodeOf(loads.get()), Code::kOk);
  EXPECT_EQ(CodeOf(hangs.get()), Code::kUnavailable);
}

TEST_F(OnDemandTest, AFileThatChangesWhileUnloadedIsPickedUpEvenIfBroken) {
  Start();
  Use({"a", "b", "c"});
  Write("a", "broken");
  const Outcome refused = Detect(TinyImage(1, "a"));
  EXPECT_EQ(CodeOf(refused), Code::kFailedPrecondition);
  EXPECT_THAT(MessageOf(refused), HasSubstr("It is broken."));
  WaitForScans();
  EXPECT_EQ(CodeOf(Detect(TinyImage(1, "a"))), Code::kFailedPrecondition);
  EXPECT_EQ(engine_->GetModel("a").state, ModelState::kFailed);

  Write("a", "mended");
  WaitUntil([&] { return engine_->GetModel("a").state == ModelState::kReady; });
  EXPECT_EQ(LabelFrom("a"), "mended");
  EXPECT_EQ(engine_->GetModel("a").generation, 2);
}

TEST_F(OnDemandTest, AModelThatCouldNotBeLoadedAgainIsNotEvicted) {
  Start();
  Use({"a"});
  Write("a", "broken");
  WaitUntil([&] { return engine_->GetModel("a").stale; });
  Use({"b", "c", "d"});
  EXPECT_EQ(LabelFrom("a"), "a");
}

TEST_F(OnDemandTest, ARandomWalkAmidReloadsFailsNoRequestAndFreesNoModelOnACallersThread) {
  static thread_local bool is_caller = false;
  runtime_.on_free = [this] {
    EXPECT_FALSE(is_caller);
    --in_memory_;
  };
  Start();
  const auto walk = [&](int seed) {
    is_caller = true;
    std::minstd_rand random(seed);
    for (int i = 0; i < 40; ++i) {
      const std::string name(1, static_cast<char>('a' + random() % 4));
      const Outcome outcome = Detect(TinyImage(1, name));
      ASSERT_EQ(CodeOf(outcome), Code::kOk) << MessageOf(outcome);
      EXPECT_EQ(FirstBox(outcome).label, name);
      EXPECT_EQ(engine_->ListModels().size(), 4);
    }
  };
  std::vector<std::jthread> callers(4);
  for (int i = 0; i < 4; ++i) callers[i] = std::jthread(walk, i + 1);
  for (int i = 0; i < 20; ++i) {
    Write("a", "a");
    std::this_thread::sleep_for(50ms);
  }
  callers.clear();
  EXPECT_GT(loads_begun_, 4);
  EXPECT_LE(most_in_memory_, 3) << "two, and one whose file is being replaced";
}

}  // namespace
}  // namespace boxserve::test
