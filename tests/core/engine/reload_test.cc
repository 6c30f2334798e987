#include "tests/core/engine/engine_fixture.h"

namespace boxserve::test {
namespace {

using ReloadTest = EngineTest;

TEST_F(ReloadTest, AReloadLeavesRunningRequestsTheirModel) {
  Start();
  auto held = Hold();
  folder_.Write("a.torchscript", "second");
  WaitUntil([&] { return engine_->GetModel("a").generation == 2; });
  EXPECT_EQ(FirstBox(Detect(TinyImage(1))).label, "second");
  Release();
  EXPECT_EQ(FirstBox(held.get()).label, "first");
}

TEST_F(ReloadTest, ABrokenReplacementLeavesTheOldModelServing) {
  Start();
  folder_.Write("a.torchscript", "broken");
  WaitUntil([&] { return !engine_->GetModel("a").error.empty(); });
  EXPECT_EQ(engine_->GetModel("a").state, ModelState::kReady);
  EXPECT_EQ(FirstBox(Detect(TinyImage(1))).label, "first");

  std::filesystem::remove(folder_.path() / "a.torchscript");
  WaitUntil([&] { return engine_->ListModels().empty(); });
  EXPECT_FALSE(engine_->Ready());
}

TEST_F(ReloadTest, ALabelFileIsWatchedEvenBeforeItExists) {
  folder_.Write("a.yaml", "labels: names.txt");
  Start();
  EXPECT_EQ(engine_->GetModel("a").state, ModelState::kFailed);
  for (const std::string label : {"cat", "dog"}) {
    folder_.Write("names.txt", label);
    WaitUntil([&] { return engine_->GetModel("a").spec.labels == std::vector{label}; });
  }
}

TEST_F(ReloadTest, AYamlInTheConfigFolderReplacesTheModelsOwn) {
  const TempFolder config;
  folder_.Write("a.yaml", "labels: [beside]");
  config.Write("a.yaml", "labels: [mounted]");
  options_.model_config = config.path();
  Start();
  EXPECT_EQ(FirstBox(Detect(TinyImage(1))).label, "mounted");
}

TEST_F(ReloadTest, AConfigFolderThatVanishesChangesNothing) {
  const TempFolder root;
  root.Write("config/a.yaml", "labels: [mounted]");
  options_.model_config = root.path() / "config";
  Start();
  std::filesystem::rename(root.path() / "config", root.path() / "away");
  engine_->Reload();
  std::this_thread::sleep_for(100 * options_.poll_interval);
  EXPECT_EQ(FirstBox(Detect(TinyImage(1))).label, "mounted");

  std::filesystem::rename(root.path() / "away", root.path() / "config");
  WaitForScans();
  EXPECT_EQ(loads_begun_, 1);
}

TEST_F(ReloadTest, AMistypedConfigFolderStopsTheStart) {
  for (const char* name : {"absent", "a.torchscript"}) {
    options_.model_config = folder_.path() / name;
    EXPECT_THAT([&] { Start(); }, ::testing::ThrowsMessage<Error>(HasSubstr("--model-config")));
  }
}

TEST_F(ReloadTest, ModelsInASubfolderThatCannotBeReadAreKept) {
  const TempFolder volume;
  volume.Write("real/b.ts", "second");
  const auto mount = [&](const char* target) {
    std::filesystem::create_symlink(target, volume.path() / "next");
    std::filesystem::rename(volume.path() / "next", volume.path() / "mount");
  };
  mount("real");
  std::filesystem::create_symlink(volume.path() / "mount", folder_.path() / "faces");
  Start();
  mount("mount");  // Unlike permissions, a link to itself stops root too.
  WaitForScans();
  EXPECT_EQ(FirstBox(Detect(TinyImage(1, "faces/b"))).label, "second");

  std::filesystem::remove(folder_.path() / "faces");
  WaitUntil([&] { return !Lists("faces/b"); });
}

TEST_F(ReloadTest, ALoadThatHangsAtTheStartHoldsUpNeitherOthersNorReadiness) {
  options_.load_timeout = 2s;
  folder_.Write("a.torchscript", "holds");
  folder_.Write("b.torchscript", "second");
  Create();
  std::jthread starting([&] { engine_->Start(); });
  WaitUntil([&] { return engine_->Ready(); });
  EXPECT_EQ(engine_->GetModel("a").state, ModelState::kLoading);
  EXPECT_EQ(CodeOf(Detect(TinyImage(1, "b"))), Code::kOk);

  starting.join();
  EXPECT_EQ(engine_->GetModel("a").state, ModelState::kFailed);
  EXPECT_THAT(MessageOf(Detect(TinyImage(1, "a"))), HasSubstr("--load-timeout"));
  EXPECT_EQ(engine_->ReasonToRestart(), std::nullopt);

  Release();
  folder_.Write("a.torchscript", "mended");
  WaitUntil([&] { return engine_->GetModel("a").spec.variant == "mended"; });
  WaitUntil([&] { return in_memory_ == 2; });
}

TEST_F(ReloadTest, AReloadThatLoopsLeavesTheOldModelServing) {
  options_.load_timeout = 500ms;
  Start();
  folder_.Write("a.torchscript", "loops");
  WaitUntil([&] { return engine_->GetModel("a").stale; });
  EXPECT_EQ(FirstBox(Detect(TinyImage(1))).label, "first");
}

TEST_F(ReloadTest, ANewFileSupersedesALoadThatHangs) {
  options_.load_timeout = 5s;
  Start();
  folder_.Write("a.torchscript", "holds");
  WaitUntil([&] { return loads_begun_ == 2; });
  folder_.Write("a.torchscript", "mended");
  WaitUntil([&] {
    const ModelInfo model = engine_->GetModel("a");
    EXPECT_EQ(model.error, "");
    return model.spec.variant == "mended";
  });
}

TEST_F(ReloadTest, LoadsThatNeverComeBackAreBoundedAndAskForARestart) {
  options_.load_timeout = 20ms;
  for (int i = 0; i < 20; ++i) folder_.Write("b" + std::to_string(i) + ".ts", "holds");
  std::filesystem::remove(folder_.path() / "a.torchscript");
  Start();
  EXPECT_NE(engine_->ReasonToRestart(), std::nullopt);
  Release();
  WaitUntil([&] { return !engine_->ReasonToRestart(); });
  EXPECT_LT(loads_begun_, 20);
}

TEST_F(ReloadTest, DrainingStopsALoadAndEndsTheStart) {
  folder_.Write("a.torchscript", "loops");
  options_.load_timeout = 0s;
  Create();
  std::jthread starting([&] { engine_->Start(); });
  WaitUntil([&] { return loads_begun_ == 1; });
  engine_->Drain();
  starting.join();
  EXPECT_FALSE(engine_->Ready());
}

}  // namespace
}  // namespace boxserve::test
