#pragma once

#include <fstream>
#include <functional>
#include <memory>
#include <string>
#include <utility>

#include "core/runtime/runtime.h"

namespace boxserve::test {

// A runtime without LibTorch, for sanitizer builds. A model's file holds one word: "broken" fails
// to load, and any other becomes the model's variant and its one label. A model finds one box, over
// the whole image, whose score is the first pixel's red over 255.
class FakeRuntime : public Runtime {
 public:
  // Called on the lane's thread before each batch. It may block, throw, or ask for a replay.
  using Hook = std::function<std::optional<Replay>(int device, Inputs, const std::stop_token&)>;

  static constexpr int64_t kModelBytes = 1000;

  struct Options {
    std::vector<Lanes> lanes = {{.total = 2, .per_target = 1}};
    int max_batch = 4;
    Hook before_batch;
    // Called last in each load, on its thread. It may block, throw, or change the spec.
    std::function<void(ModelSpec&, const std::stop_token&)> on_load;
    std::function<void()> on_free;
    std::function<void()> on_release_working_memory;
    std::function<Found(const Input&)> find;  // In place of the one box.
    std::optional<Size> network_size;
  };

  FakeRuntime() = default;
  explicit FakeRuntime(Options options) : options_(std::move(options)) {}

  void Start() override {}
  std::vector<DeviceInfo> Devices() const override { return {{.name = "cpu"}}; }
  std::vector<Lanes> DeviceLanes() const override { return options_.lanes; }
  int cores() const override { return 2; }

  void ReleaseWorkingMemory() override {
    if (options_.on_release_working_memory) options_.on_release_working_memory();
  }

  std::shared_ptr<Model> Load(const std::string& /*name*/, const std::filesystem::path& file,
                              const ModelConfig& config, std::stop_token stop) override {
    std::string word;
    std::ifstream(file) >> word;
    if (word.empty() || word == "broken") throw Error(Code::kFailedPrecondition, "It is broken.");
    ModelSpec spec = {.family = "fake",
                      .variant = word,
                      .labels = config.labels.value_or(std::vector{word}),
                      .min_score = config.min_score.value_or(0),
                      .nms_iou = 0.7F};
    if (options_.on_load) options_.on_load(spec, stop);
    return std::make_shared<FakeModel>(options_, std::move(spec));
  }

 private:
  class FakeModel : public Model {
   public:
    FakeModel(const Options& options, ModelSpec spec) : options_(options), spec_(std::move(spec)) {}
    ~FakeModel() override {
      if (options_.on_free) options_.on_free();
    }

    const ModelSpec& spec() const override { return spec_; }
    std::vector<ReplicaInfo> Replicas() const override { return {{.device = "cpu"}}; }
    std::vector<Fallback> Fallbacks() const override { return {}; }

    int64_t memory_bytes() const override { return kModelBytes; }
    Size NetworkSize(Size image, const DetectParams& /*params*/) const override {
      return options_.network_size.value_or(image);
    }

    // Only the first device takes work, so that reaching another shows a pinned replay.
    std::vector<Capacity> Capacities() const override {
      std::vector<Capacity> capacities(options_.lanes.size(), {options_.max_batch, false});
      capacities.front().takes_work = true;
      return capacities;
    }

    Input Prepare(Image image, const DetectParams& /*params*/) const override {
      return {.image = image, .original = image.size, .shape = image.size};
    }

    BatchResult Run(int device, Inputs inputs, const RunOptions& options) override {
      if (options_.before_batch) {
        if (const auto replay = options_.before_batch(device, inputs, options.stop)) return *replay;
      }
      BatchDone done{.execution = {.device = "fake:" + std::to_string(device)}};
      for (const Input* input : inputs) {
        if (options_.find) {
          done.found.push_back(options_.find(*input));
          continue;
        }
        const Box whole = {0, 0, 1.0F * input->original.width, 1.0F * input->original.height};
        const float score = input->image.rgb[0] / 255.0F;
        Detections& found = done.found.emplace_back().detections;
        if (input->params.Wants(score, 0)) found.push_back({.box = whole, .score = score});
      }
      return done;
    }

   private:
    const Options& options_;
    ModelSpec spec_;
  };

  Options options_;
};

}  // namespace boxserve::test
