#include "tests/kernels/conv/oracle.h"

namespace boxserve::conv::oracle {
namespace {

// The bytes of a map, in exactly their memory. `levels` holds each as a number.
struct ByteMap {
  ByteMap(const Map& levels, ChannelScales scales)
      : levels(levels), scales(std::move(scales)), bytes(levels.values.size()) {
    for (size_t i = 0; i < bytes.size(); ++i) {
      bytes[i] = std::isnan(levels.values[i]) ? 0 : static_cast<uint8_t>(levels.values[i]);
    }
  }

  FeatureMap View() {
    return {nullptr, levels.extent, levels.channels, levels.stride, bytes.data(), scales.View()};
  }

  Map Floats(int gap = 0) const {
    const auto value = [&](int n, int y, int x, int c) {
      return (bytes[levels.Index(n, y, x, c)] - scales.zero[c]) * scales.scale[c];
    };
    return Map::From(levels.extent, levels.channels, value, gap);
  }

  Map levels;
  ChannelScales scales;
  std::vector<uint8_t> bytes;
};

// The definition of a layer in int8: a plain loop over integers.
Map IntegerLoop(const ConvolutionShape& shape, const Int8Layer& layer, const Map& levels) {
  const auto value = [&](int n, int out_y, int out_x, int out) {
    int64_t sum = 0;
    ForTaps(levels, shape.window, out_y, out_x, [&](int tap, int y, int x) {
      for (int c = 0; c < shape.in_channels; ++c) {
        sum += static_cast<int>(levels.At(n, y, x, c) - layer.input.zero[c]) *
               layer.weights[(out * shape.in_channels + c) * shape.window.taps() + tap];
      }
    });
    return static_cast<double>(sum) * layer.multipliers[out] + layer.bias[out];
  };
  return Map::From(Slide(levels.extent, shape.window), shape.out_channels, value);
}

class Int8Test : public EachTarget {
 protected:
  static std::vector<Algorithm> Algorithms() {
    if (Convolution::HasVnni()) return {Algorithm::kInt8Words, Algorithm::kInt8Bytes};
    return {Algorithm::kInt8Words};
  }

  InputRange AnyRange(int channels) {
    InputRange range = {Noise(random_, channels), Noise(random_, channels)};
    for (float& highest : range.highest) highest = 3 * std::abs(highest) + 0.1F;
    return range;
  }

  ByteMap AnyBytes(const Extent& extent, int channels, ChannelScales scales) {
    const auto level = [&](int, int, int, int) { return Between(random_, 0, UINT8_MAX); };
    return {Map::From(extent, channels, level, Gap()), std::move(scales)};
  }

  // With multipliers of 1 and no bias, an output is the sum itself, and must match exactly.
  Int8Layer BareSums(const Layer& layer) {
    Int8Layer sums = layer.Rounded(AnyRange(layer.shape.in_channels));
    std::ranges::fill(sums.multipliers, 1.0F);
    std::ranges::fill(sums.bias, 0.0F);
    return sums;
  }

  // From bytes, and from the floats that they stand for.
  void ExpectExactSums(const ConvolutionShape& shape, const Int8Layer& sums, ByteMap in) {
    const Map expected = IntegerLoop(shape, sums, in.levels);
    Map floats = in.Floats(Gap());
    for (const Algorithm algorithm : Algorithms()) {
      const Convolution convolution(shape, sums, algorithm);
      for (const FeatureMap& view : {in.View(), floats.View()}) {
        Map out(expected.extent, shape.out_channels, Gap());
        convolution.Run(view, {}, out.View(), Threads(Between(random_, 1, 3)));
        ASSERT_TRUE(Near(out, expected, 0))
            << shape.in_channels << " to " << shape.out_channels << " channels, "
            << shape.window.y.size << " x " << shape.window.x.size;
      }
    }
  }

  void ExpectExactSums(const ConvolutionShape& shape, const Extent& extent) {
    const Int8Layer sums = BareSums(Layer(random_, shape));
    ExpectExactSums(shape, sums, AnyBytes(extent, shape.in_channels, sums.input));
  }

  // Each byte is the nearest to the true value, or all but.
  static void ExpectRounded(const ByteMap& actual, const Map& expected) {
    const Map found = actual.Floats();
    for (size_t i = 0; i < found.values.size(); ++i) {
      const size_t c = i % found.channels;
      const float step = actual.scales.scale[c];
      const float zero = actual.scales.zero[c];
      ASSERT_NEAR(found.values[i],
                  std::clamp(expected.values[i], -zero * step, (255 - zero) * step),
                  0.5 * step + 6e-4 * (1 + std::abs(expected.values[i])));
    }
  }
};

TEST_P(Int8Test, PointwiseSumsAreExactForEveryShapeOfBlock) {
  for (int out = 1; out <= 100; out += out < 18 ? 1 : 7) {
    for (int pixels = 1; pixels <= 17; pixels += 2) {
      ExpectExactSums({Between(random_, 1, 20), out}, {1, 1, pixels});
    }
  }
}

TEST_P(Int8Test, AnyWindowsSumsAreExact) {
  for (int i = 0; i < 80; ++i) {
    ExpectExactSums({Between(random_, 1, 19), Between(random_, 1, 35), 1, {AnyAxis(), AnyAxis()}},
                    SmallExtent(9));
  }
  ExpectExactSums({3, 16, 1, {{3, 2, 1}, {3, 2, 1}}}, {2, 40, 75});
  ExpectExactSums({8, 8}, {3, 15, 17});
}

TEST_P(Int8Test, TheLargestBytesAndWeightsDoNotSaturate) {
  const ConvolutionShape shape = {48, 20, 1, {{3, 1, 1}, {3, 1, 1}}};
  Int8Layer sums = BareSums(Layer(random_, shape));
  for (const int weight : {127, -127}) {
    std::ranges::fill(sums.weights, weight);
    const Map brightest = Map::From({1, 4, 4}, 48, [](int, int, int, int) { return UINT8_MAX; });
    ExpectExactSums(shape, sums, {brightest, sums.input});
  }
}

TEST_P(Int8Test, RoundingALayerKeepsItNearItsFloatsWhateverItsChannelsRanges) {
  const Layer layer(random_, 24, 20, 3);
  const auto value = [&](int, int, int, int c) {
    return Noise(random_, 1)[0] * (c % 3 == 0 ? 4 : 0.5) + 0.3;
  };
  Map in = Map::From({1, 9, 9}, 24, value);
  Map out(in.extent, 20);
  layer.PackInt8(RangeOf(in))->Run(in.View(), {}, out.View(), Threads(1));
  EXPECT_TRUE(Near(out, layer(in), 0.04));
}

TEST_P(Int8Test, TheEpilogueReadsAndWritesBytesAndClipsThem) {
  for (int channels = 1; channels <= 50; ++channels) {
    const Layer layer(random_, 5, channels, 1);
    const Int8Layer rounded = layer.Rounded(AnyRange(5));
    const Extent extent = SmallExtent();
    ByteMap in = AnyBytes(extent, 5, rounded.input);
    ByteMap residual = AnyBytes(extent, channels, ChannelScales(AnyRange(channels)));
    ByteMap out = AnyBytes(extent, channels, ChannelScales(AnyRange(channels)));
    const Epilogue epilogue = {AnyActivation(random_), residual.View()};

    Convolution(layer.shape, rounded, Algorithms().back())
        .Run(in.View(), epilogue, out.View(), Threads(1));

    const Map sums = IntegerLoop(layer.shape, rounded, in.levels);
    ExpectRounded(out, Sum(Activated(sums, epilogue.activation), residual.Floats()));
  }
}

TEST_P(Int8Test, AChannelThatWasAlwaysZeroSaturatesInsteadOfWrapping) {
  Map in = Map::From({1, 1, 2}, 1, [](int, int, int x, int) { return x == 0 ? 1e9 : -1e9; });
  ByteMap out(Map(in.extent, 1), ChannelScales(InputRange{{0}, {0}}));
  Apply(in.View(), {}, out.View(), Threads(1));
  EXPECT_EQ(out.bytes, (std::vector<uint8_t>{UINT8_MAX, 0}));
}

TEST_P(Int8Test, PoolingAndUpsamplingTakeBytes) {
  for (int channels = 1; channels <= 35; ++channels) {
    ByteMap in = AnyBytes(SmallExtent(5), channels, ChannelScales(AnyRange(channels)));
    const ChannelScales scales = channels % 2 == 0 ? in.scales : ChannelScales(AnyRange(channels));
    const Window window = {{5, 1, 2}, {3, 2, 1}};
    ByteMap pooled = AnyBytes(Slide(in.levels.extent, window), channels, scales);
    MaxPool(in.View(), window, pooled.View(), Threads(2));
    ExpectRounded(pooled, Pooled(in.Floats(), window));

    const Map expected = Enlarged(in.Floats(), 2);
    ByteMap enlarged = AnyBytes(expected.extent, channels, scales);
    Upsample(in.View(), enlarged.View(), Threads(2));
    ExpectRounded(enlarged, expected);
  }
}

TEST_P(Int8Test, NeitherThreadsNorNeighboursNorSparsenessChangeAByte) {
  for (const Layer& layer :
       {Layer(random_, 24, 70, 3), Layer(random_, 20, 40, 1), Layer(random_, 3, 16, 3, 2)}) {
    Map batch = Map::Random(random_, {3, 19, 24}, layer.shape.in_channels);
    const auto convolution = layer.PackInt8(RangeOf(batch));
    const ChannelScales scales(AnyRange(layer.shape.out_channels));
    const auto run = [&](FeatureMap in, int threads, const PixelMask* wanted) {
      ByteMap out(Map(Slide(in.extent, layer.shape.window), layer.shape.out_channels), scales);
      convolution->Run(in, {Activation::kSilu}, out.View(), Threads(threads), {.wanted = wanted});
      return out.bytes;
    };
    const std::vector<uint8_t> all = run(batch.View(), 1, nullptr);
    FeatureMap first = batch.View();
    first.extent.batch = 1;
    const std::vector<uint8_t> expected(all.begin(), all.begin() + std::ssize(all) / 3);
    const PixelMask every(expected.size() / layer.shape.out_channels, 1);
    for (const int threads : {1, 3, 16}) {
      EXPECT_EQ(run(first, threads, nullptr), expected);
      EXPECT_EQ(run(first, threads, &every), expected);
    }
  }
}

BOXSERVE_ON_EACH_TARGET(Int8Test);

}  // namespace
}  // namespace boxserve::conv::oracle
