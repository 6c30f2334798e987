#pragma once

#include <gmock/gmock.h>

#include <future>
#include <latch>
#include <thread>

#include "core/base/log.h"
#include "core/engine/engine.h"
#include "tests/support/fake_runtime.h"
#include "tests/support/temp_folder.h"

namespace boxserve::test {

using namespace std::chrono_literals;
using ::testing::HasSubstr;

template <typename Condition>
void WaitUntil(Condition holds) {
  while (!holds()) std::this_thread::sleep_for(1ms);
}

// A 2 x 2 image whose red the fake model returns as its score.
inline Request TinyImage(int red, std::string model = "") {
  static const std::vector<std::string> kPixels = [] {
    std::vector<std::string> all(256);
    for (int value = 0; value < 256; ++value) all[value].assign(12, static_cast<char>(value));
    return all;
  }();
  return {.model = std::move(model), .image = RawImage{kPixels.at(red), {2, 2}}};
}

inline Code CodeOf(const Outcome& outcome) {
  const auto* error = std::get_if<Error>(&outcome.result);
  return error != nullptr ? error->code() : Code::kOk;
}

inline std::string MessageOf(const Outcome& outcome) {
  return std::get<Error>(outcome.result).what();
}

inline const Detection& FirstBox(const Outcome& outcome) {
  return std::get<Response>(outcome.result).detections.at(0);
}

inline bool IsPending(const std::future<Outcome>& reply) {
  return reply.wait_for(0s) == std::future_status::timeout;
}

// An engine on a folder that holds the model "a".
class EngineTest : public ::testing::Test {
 protected:
  // What the model does with an image of this red.
  static constexpr int kHolds = 255;  // Waits for Release, even if it is asked to stop.
  static constexpr int kLoops = 254;  // Goes on until it is asked to stop.
  static constexpr int kThrows = 13;

  EngineTest() {
    log::Configure(log::Level::kOff, log::Format::kText);
    options_.models = folder_.path();
    options_.poll_interval = 2ms;
    folder_.Write("a.torchscript", "first");
    runtime_.before_batch = [this](int, Inputs inputs, const std::stop_token& stop) {
      if (std::ssize(inputs) > largest_batch_) largest_batch_ = std::ssize(inputs);
      for (const Input* input : inputs) {
        ++images_run_;
        if (input->image.rgb[0] == kThrows) throw std::runtime_error("unlucky");
        if (input->image.rgb[0] == kHolds) released_.wait(false);
        if (input->image.rgb[0] == kLoops) Loop(stop);
      }
      return std::optional<Replay>();
    };
    // A model whose file says "holds" or "loops" does the same while it loads.
    runtime_.on_load = [this](const ModelSpec& spec, const std::stop_token& stop) {
      ++loads_begun_;
      if (spec.variant == "holds") released_.wait(false);
      if (spec.variant == "loops") Loop(stop);
      most_in_memory_ = std::max<int>(most_in_memory_, ++in_memory_);
    };
    runtime_.on_free = [this] { --in_memory_; };
  }

  ~EngineTest() override {
    ending_ = true;
    Release();
  }

  void Loop(const std::stop_token& stop) {
    WaitUntil([&] { return stop.stop_requested() || ending_; });
    throw Error(Code::kInternal, "It was stopped.");
  }

  void Create() { engine_.emplace(options_, std::make_unique<FakeRuntime>(runtime_), observer_); }

  void Start() {
    Create();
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

  // Returns once the image is running.
  std::future<Outcome> Hold(std::string model = "", int red = kHolds) {
    const int before = images_run_;
    auto held = Send(TinyImage(red, std::move(model)));
    WaitUntil([&] { return images_run_ > before; });
    return held;
  }

  void Release() {
    released_ = true;
    released_.notify_all();
  }

  // Queues the images behind a held one. Two workers decode in order, so once two later requests
  // are in their callbacks on both, all of the images are in the queue.
  std::vector<std::future<Outcome>> SendAsOneBatch(const std::vector<int>& reds) {
    std::future<Outcome> held = Hold();
    std::vector<std::future<Outcome>> replies;
    replies.reserve(reds.size());
    for (const int red : reds) replies.push_back(Send(TinyImage(red)));
    const auto both_workers = std::make_shared<std::latch>(3);
    Request expired = TinyImage(1);
    expired.deadline = Clock::now();
    for (int i = 0; i < 2; ++i) {
      engine_->Detect(expired, [both_workers](const Outcome&) { both_workers->arrive_and_wait(); });
    }
    both_workers->arrive_and_wait();
    Release();
    held.get();
    return replies;
  }

  // Returns once the watcher has acted on the folder as it is now.
  void WaitForScans() {
    folder_.Write("marker.torchscript", "broken");
    WaitUntil([&] { return Lists("marker"); });
    std::filesystem::remove(folder_.path() / "marker.torchscript");
    WaitUntil([&] { return !Lists("marker"); });
  }

  bool Lists(const std::string& name) const {
    return std::ranges::count(engine_->ListModels(), name, &ModelInfo::name) > 0;
  }

  TempFolder folder_;
  EngineOptions options_;
  FakeRuntime::Options runtime_;
  Observer observer_;
  std::atomic<int> images_run_ = 0;
  std::atomic<int64_t> largest_batch_ = 0;
  std::atomic<int> loads_begun_ = 0;
  std::atomic<int> in_memory_ = 0;
  std::atomic<int> most_in_memory_ = 0;
  std::atomic<bool> released_ = false;
  std::atomic<bool> ending_ = false;
  std::optional<Engine> engine_;
};

}  // namespace boxserve::test
