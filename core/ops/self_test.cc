#include "core/ops/self_test.h"

#include <ATen/ops/empty.h>

#include <cmath>
#include <random>

#include "core/ops/call.h"
#include "core/ops/operators.h"
#include "core/ops/yolo.h"

namespace boxserve::ops {
namespace {

// Makes the same inputs on any device. Sizes cross the kernels' tile edges.
class Inputs {
 public:
  explicit Inputs(c10::Device device) : device_(device) {}

  Tensor Uniform(at::IntArrayRef sizes, float low, float high) {
    return Make(sizes, [&](int64_t) { return Draw(low, high); });
  }

  Tensor Constant(at::IntArrayRef sizes, const std::vector<float>& repeated) {
    return Make(sizes, [&](int64_t i) { return repeated[i % repeated.size()]; });
  }

  // Crowded boxes of 4 to 132 pixels. With five columns, the first names one of two images.
  Tensor Boxes(int64_t count, int64_t columns) {
    float corner[2] = {};
    return Make({count, columns}, [&](int64_t i) {
      const int64_t column = i % columns - (columns - 4);
      if (column < 0) return i / columns < count / 2 ? 0.0F : 1.0F;
      return column < 2 ? corner[column] = Draw(0, 64) : corner[column - 2] + Draw(4, 132);
    });
  }

  template <typename Value>
  Tensor Make(at::IntArrayRef sizes, Value value, at::ScalarType type = at::kFloat) {
    const Tensor host = at::empty(sizes, at::kFloat);
    auto* values = host.data_ptr<float>();
    for (int64_t i = 0; i < host.numel(); ++i) values[i] = static_cast<float>(value(i));
    return host.to(type).to(device_);
  }

  float Draw(float low, float high) { return std::uniform_real_distribution(low, high)(random_); }

 private:
  c10::Device device_;
  std::mt19937 random_{1};
};

template <typename... T>
Tensors Unpacked(const std::tuple<T...>& tensors) {
  return std::apply([](const T&... each) { return Tensors{each...}; }, tensors);
}

Tensors ExerciseLetterbox(Inputs& make) {
  const Tensor rgb = make.Make({37, 53, 3}, [&](int64_t) { return make.Draw(0, 255); }, at::kByte);
  const Tensors inputs{make.Constant({3, 48, 48}, {0}),
                       make.Constant({48, 48, 3}, {0}).permute({2, 0, 1})};
  for (const Tensor& input : inputs) Letterbox(nullptr, rgb, {{45, 31}, 1, 8}, false, input);
  return inputs;
}

Tensors ExerciseYolo(Inputs& make) {
  constexpr int64_t kAnchors = 1200;
  const Tensor head = make.Make({2, 9, kAnchors}, [&](int64_t i) {
    return i / kAnchors % 9 < 4 ? make.Draw(8, 64) : make.Draw(0, 1);
  });
  const std::vector<uint8_t> wanted{1, 0, 1};
  const std::vector<YoloFilter> filters{{0.25F, 0.5F, 300}, {0.5F, 0.7F, 20, wanted}};
  return YoloDetect(nullptr, head, {.classes = 3}, filters);
}

// Inputs are made in braces, which fix the order of the random draws.
Tensors Exercise(Op op, c10::Device device) {
  Inputs make(device);
  const auto im_info = [&] { return make.Constant({2, 3}, {160, 192, 1}); };
  switch (op) {
    case Op::kLetterbox: return ExerciseLetterbox(make);
    case Op::kYoloDetect: return ExerciseYolo(make);
    case Op::kNms: {
      const Tensors in{make.Boxes(1200, 4), make.Uniform({1200}, 0, 1)};
      return {Nms(nullptr, in[0], in[1], 0.5)};
    }
    case Op::kRoiAlign: {
      const Tensors in{make.Uniform({2, 5, 20, 24}, -1, 1), make.Boxes(12, 5)};
      return {RoiAlign(nullptr, in[0], in[1], 0.125, 7, 7, 0, true)};
    }
    case Op::kGenerateProposals: {
      const Tensors in{make.Uniform({2, 3, 20, 24}, -4, 4), make.Uniform({2, 12, 20, 24}, -1, 1),
                       make.Constant({3, 4}, {-8, -16, 8, 16, -12, -12, 12, 12, -16, -8, 16, 8})};
      return Unpacked(GenerateProposals(nullptr, in[0], in[1], im_info(), in[2], 0.125, 300, 100,
                                        0.5, 2, false));
    }
    case Op::kCollectRpnProposals: {
      const Tensors in{make.Boxes(90, 5), make.Boxes(40, 5), make.Uniform({90}, 0, 1),
                       make.Uniform({40}, 0, 1)};
      return {CollectRpnProposals(nullptr, in, 3, 2, 100)};
    }
    case Op::kDistributeFpnProposals:
      return Unpacked(DistributeFpnProposals(nullptr, make.Boxes(300, 5), 48, 4, 5, 2, false));
    case Op::kBboxTransform: {
      const Tensors in{make.Boxes(100, 5), make.Uniform({100, 12}, -4, 4)};
      return Unpacked(
          BboxTransform(nullptr, in[0], in[1], im_info(), {10.0, 10.0, 5.0, 5.0}, true, false));
    }
    case Op::kBoxWithNmsLimit: {
      const Tensors in{make.Uniform({100, 4}, 0, 1), make.Boxes(300, 4).view({100, 12}),
                       make.Constant({2}, {60, 40})};
      return Unpacked(
          BoxWithNmsLimit(nullptr, in[0], in[1], in[2], 0.3, 0.5, 30, false, false, false, false));
    }
    case Op::kBatchPermutation: {
      const Tensor indices = make.Make({50}, [](int64_t i) { return i * 7 % 50; }, at::kInt);
      return {BatchPermutation(nullptr, make.Uniform({50, 3, 7}, -1, 1), indices)};
    }
  }
  return {};
}

std::optional<std::string> Difference(const Tensor& actual, const Tensor& expected) {
  // Only RoIAlign's sums may differ at all, being added in another order.
  constexpr float kTolerance = 1e-4F;
  if (expected.numel() == 0) return "is empty on the CPU, so nothing was compared";
  if (actual.sizes() != expected.sizes()) {
    return c10::str("has shape ", actual.sizes(), " where the CPU gives ", expected.sizes());
  }
  const Tensor got = actual.cpu().to(at::kFloat).contiguous();
  const Tensor wanted = expected.to(at::kFloat).contiguous();
  const auto* got_values = got.const_data_ptr<float>();
  const auto* wanted_values = wanted.const_data_ptr<float>();
  for (int64_t i = 0; i < wanted.numel(); ++i) {
    if (!(std::abs(got_values[i] - wanted_values[i]) <= kTolerance)) {
      return c10::str("has ", got_values[i], " at position ", i, " where the CPU gives ",
                      wanted_values[i]);
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::string> SelfTest(Op op, c10::Device device) {
  const Tensors expected = Exercise(op, c10::kCPU);
  const Tensors actual = Exercise(op, device);
  for (size_t i = 0; i < expected.size(); ++i) {
    if (const auto difference = Difference(actual.at(i), expected[i])) {
      return c10::str("result ", i, " ", *difference);
    }
  }
  return std::nullopt;
}

}  // namespace boxserve::ops
