#pragma once

#include <gtest/gtest.h>
#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <memory>
#include <random>
#include <thread>
#include <vector>

#include "kernels/conv/convolution.h"

// Layers as their definitions read, in double precision, sharing no arithmetic with the kernels.
namespace boxserve::conv::oracle {

inline int Between(std::mt19937& random, int low, int high) {
  return std::uniform_int_distribution(low, high)(random);
}

inline std::vector<float> Noise(std::mt19937& random, int64_t count, float scale = 1) {
  std::vector<float> values(count);
  for (float& value : values) value = std::uniform_real_distribution(-scale, scale)(random);
  return values;
}

// Owns exactly the memory of a map, so that the sanitizer sees any access past its last channel.
// It starts as NaN, which stays in the gaps between pixels and spoils any sum that reads them.
struct Map {
  Map(const Extent& extent, int channels, int gap = 0)
      : extent(extent),
        channels(channels),
        stride(channels + gap),
        values(std::max<int64_t>(extent.pixels() * stride - gap, 0),
               std::numeric_limits<float>::quiet_NaN()) {}

  template <typename Function>
  static Map From(const Extent& extent, int channels, const Function& value, int gap = 0) {
    Map map(extent, channels, gap);
    for (int n = 0; n < extent.batch; ++n) {
      for (int y = 0; y < extent.height; ++y) {
        for (int x = 0; x < extent.width; ++x) {
          for (int c = 0; c < channels; ++c) {
            map.values[map.Index(n, y, x, c)] = static_cast<float>(value(n, y, x, c));
          }
        }
      }
    }
    return map;
  }

  static Map Random(std::mt19937& random, const Extent& extent, int channels, int gap = 0) {
    std::uniform_real_distribution<float> uniform(-2, 2);
    return From(extent, channels, [&](int, int, int, int) { return uniform(random); }, gap);
  }

  int64_t Index(int n, int y, int x, int c) const {
    return ((int64_t{n} * extent.height + y) * extent.width + x) * stride + c;
  }
  double At(int n, int y, int x, int c) const { return values[Index(n, y, x, c)]; }
  bool Has(int y, int x) const { return y >= 0 && x >= 0 && y < extent.height && x < extent.width; }
  FeatureMap View() { return {values.data(), extent, channels, stride}; }

  Extent extent;
  int channels;
  int stride;
  std::vector<float> values;
};

inline testing::AssertionResult Near(const Map& actual, const Map& expected, double tolerance) {
  if (actual.extent != expected.extent || actual.channels != expected.channels) {
    return testing::AssertionFailure() << "the shapes differ";
  }
  for (size_t i = 0; i < actual.values.size(); ++i) {
    const size_t pixel = i / actual.stride;
    const int c = static_cast<int>(i % actual.stride);
    const double got = actual.values[i];
    if (c >= actual.channels) {
      if (std::isnan(got)) continue;
      return testing::AssertionFailure() << "the gap after pixel " << pixel << " was written";
    }
    const double want = expected.values[pixel * expected.stride + c];
    if (!(std::abs(got - want) <= tolerance * (1 + std::abs(want)))) {
      return testing::AssertionFailure()
             << "pixel " << pixel << ", channel " << c << " is " << got << ", not " << want;
    }
  }
  return testing::AssertionSuccess();
}

inline InputRange RangeOf(const Map& map) {
  InputRange range = {std::vector<float>(map.channels), std::vector<float>(map.channels)};
  for (int64_t pixel = 0; pixel < map.extent.pixels(); ++pixel) {
    for (int c = 0; c < map.channels; ++c) {
      range.lowest[c] = std::min(range.lowest[c], map.values[pixel * map.stride + c]);
      range.highest[c] = std::max(range.highest[c], map.values[pixel * map.stride + c]);
    }
  }
  return range;
}

inline Extent Slide(const Extent& in, const Window& window) {
  const auto count = [](int inputs, const Axis& axis) {
    int outputs = 0;
    while (outputs * axis.stride + (axis.size - 1) * axis.dilation < inputs + 2 * axis.padding) {
      ++outputs;
    }
    return outputs;
  };
  return {in.batch, count(in.height, window.y), count(in.width, window.x)};
}

// Calls `visit(tap, y, x)` for the taps of one output's window that lie inside `in`.
template <typename Visit>
void ForTaps(const Map& in, const Window& window, int out_y, int out_x, const Visit& visit) {
  for (int i = 0; i < window.y.size; ++i) {
    for (int j = 0; j < window.x.size; ++j) {
      const int y = out_y * window.y.stride + i * window.y.dilation - window.y.padding;
      const int x = out_x * window.x.stride + j * window.x.dilation - window.x.padding;
      if (in.Has(y, x)) visit(i * window.x.size + j, y, x);
    }
  }
}

struct Layer {
  Layer(std::mt19937& random, const ConvolutionShape& shape)
      : shape(shape),
        fan_in(shape.in_channels / shape.groups * shape.window.taps()),
        weights(Noise(random, int64_t{fan_in} * shape.out_channels, std::sqrt(3.0F / fan_in))),
        bias(Noise(random, shape.out_channels)) {}

  Layer(std::mt19937& random, int in, int out, int size, int stride = 1)
      : Layer(random, {in, out, 1, {{size, stride, size / 2}, {size, stride, size / 2}}}) {}

  std::shared_ptr<const Convolution> Pack() const {
    return std::make_shared<Convolution>(shape, weights.data(), bias.data(),
                                         Convolution::Choose(shape));
  }

  Int8Layer Rounded(const InputRange& range) const {
    return {weights.data(), bias.data(), shape.out_channels, shape.window.taps(), range};
  }

  std::shared_ptr<const Convolution> PackInt8(const InputRange& range) const {
    return std::make_shared<Convolution>(
        shape, Rounded(range),
        Convolution::HasVnni() ? Algorithm::kInt8Bytes : Algorithm::kInt8Words);
  }

  Map operator()(const Map& in) const {
    const int inputs = shape.in_channels / shape.groups;
    const int taps = shape.window.taps();
    const auto value = [&](int n, int out_y, int out_x, int out) {
      const int first = out / (shape.out_channels / shape.groups) * inputs;
      double sum = bias[out];
      ForTaps(in, shape.window, out_y, out_x, [&](int tap, int y, int x) {
        for (int c = 0; c < inputs; ++c) {
          sum += in.At(n, y, x, first + c) * weights[(out * inputs + c) * taps + tap];
        }
      });
      return sum;
    };
    return Map::From(Slide(in.extent, shape.window), shape.out_channels, value);
  }

  ConvolutionShape shape;
  int fan_in;
  std::vector<float> weights;
  std::vector<float> bias;
};

inline constexpr std::array kActivations = {
    Activation::kNone,      Activation::kRelu,      Activation::kSilu,   Activation::kRelu6,
    Activation::kLeakyRelu, Activation::kHardSwish, Activation::kSigmoid};

inline Activation AnyActivation(std::mt19937& random) {
  return kActivations.at(random() % kActivations.size());
}

inline Map Activated(const Map& in, Activation activation) {
  return Map::From(in.extent, in.channels, [&](int n, int y, int x, int c) {
    const double value = in.At(n, y, x, c);
    switch (activation) {
      case Activation::kNone: break;
      case Activation::kRelu: return std::max(value, 0.0);
      case Activation::kSilu: return value / (1 + std::exp(-value));
      case Activation::kRelu6: return std::clamp(value, 0.0, 6.0);
      case Activation::kLeakyRelu: return value < 0 ? value / 10 : value;
      case Activation::kHardSwish: return value * std::clamp(value + 3, 0.0, 6.0) / 6;
      case Activation::kSigmoid: return 1 / (1 + std::exp(-value));
    }
    return value;
  });
}

inline Map Sum(const Map& a, const Map& b) {
  return Map::From(a.extent, a.channels,
                   [&](int n, int y, int x, int c) { return a.At(n, y, x, c) + b.At(n, y, x, c); });
}

inline Map Pooled(const Map& in, const Window& window) {
  return Map::From(Slide(in.extent, window), in.channels, [&](int n, int out_y, int out_x, int c) {
    double best = -std::numeric_limits<double>::infinity();
    ForTaps(in, window, out_y, out_x,
            [&](int, int y, int x) { best = std::max(best, in.At(n, y, x, c)); });
    return best;
  });
}

inline Map Enlarged(const Map& in, int factor) {
  return Map::From({in.extent.batch, in.extent.height * factor, in.extent.width * factor},
                   in.channels,
                   [&](int n, int y, int x, int c) { return in.At(n, y / factor, x / factor, c); });
}

// Runs a suite on each instruction set that this processor has.
class EachTarget : public testing::TestWithParam<int64_t> {
 protected:
  void SetUp() override { hwy::SetSupportedTargetsForTest(GetParam()); }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }

  int Gap() { return Between(random_, 0, 1) * Between(random_, 1, 19); }
  Extent SmallExtent(int least = 1) {
    return {Between(random_, 1, 2), Between(random_, least, 13), Between(random_, least, 13)};
  }
  Axis AnyAxis() {
    return {Between(random_, 1, 5), Between(random_, 1, 3), Between(random_, 0, 3),
            Between(random_, 1, 2)};
  }

  std::mt19937 random_{1};
};

#define BOXSERVE_ON_EACH_TARGET(suite)                                 \
  INSTANTIATE_TEST_SUITE_P(                                            \
      , suite, testing::ValuesIn(hwy::SupportedAndGeneratedTargets()), \
      [](const auto& info) { return std::string(hwy::TargetName(info.param)); })

// Starts a thread for each part.
class FreshThreads final : public kernels::Threads {
 public:
  explicit FreshThreads(int count) : count_(count) {}

  int thread_count() const override { return count_; }

  void ParallelFor(int64_t count, int64_t /*grain*/, const Range& body) override {
    std::vector<std::jthread> threads;
    threads.reserve(count_);
    for (int i = 0; i < count_; ++i) {
      threads.emplace_back(body, count * i / count_, count * (i + 1) / count_);
    }
  }

 private:
  int count_;
};

// `count` threads, from 1 to 16. They hold no state, so tests share them.
inline kernels::Threads& Threads(int count) {
  static std::vector<FreshThreads> all = [] {
    std::vector<FreshThreads> made;
    for (int i = 1; i <= 16; ++i) made.emplace_back(i);
    return made;
  }();
  return all.at(count - 1);
}

}  // namespace boxserve::conv::oracle
