#include "kernels/conv/convolution.h"

#include <gtest/gtest.h>

#include "tests/kernels/conv/oracle.h"

namespace boxserve::conv::oracle {
namespace {

class ConvolutionTest : public EachTarget {
 protected:
  // With a random epilogue, and maps that are dense or slices of wider ones.
  void ExpectMatch(const ConvolutionShape& shape, const Extent& extent) {
    const Extent out_extent = Slide(extent, shape.window);
    ASSERT_EQ(shape.window.Output(extent), out_extent);
    ASSERT_TRUE(Convolution::Supports(shape));
    const Layer layer(random_, shape);
    Map in = Map::Random(random_, extent, shape.in_channels, Gap());
    Map residual = Map::Random(random_, out_extent, shape.out_channels, Gap());
    Epilogue epilogue = {AnyActivation(random_)};
    Map expected = Activated(layer(in), epilogue.activation);
    if (Between(random_, 0, 1) == 1) {
      epilogue.residual = residual.View();
      epilogue.final_relu = Between(random_, 0, 1) == 1;
      expected = Activated(Sum(expected, residual),
                           epilogue.final_relu ? Activation::kRelu : Activation::kNone);
    }
    Map out(out_extent, shape.out_channels, Gap());
    layer.Pack()->Run(in.View(), epilogue, out.View(), Threads(1));
    EXPECT_TRUE(Near(out, expected, 3e-5))
        << shape.in_channels << " to " << shape.out_channels << " channels, " << shape.window.y.size
        << " x " << shape.window.x.size << " over " << extent.height << " x " << extent.width;
  }

  // One of each algorithm, and of each way to fetch the inputs.
  std::vector<Layer> Assortment() {
    return {Layer(random_, 33, 70, 3, 2), Layer(random_, 24, 150, 3),
            Layer(random_, 20, 150, 1),   Layer(random_, 9, 70, 3, 2),
            Layer(random_, 3, 16, 3),     Layer(random_, {21, 21, 21, {{3, 1, 1}, {3, 1, 1}}})};
  }
};

TEST_P(ConvolutionTest, PointwiseMatchesForEveryShapeOfRegisterBlock) {
  for (int out = 1; out <= 100; out += out < 33 ? 1 : 5) {
    for (int pixels = 1; pixels <= 13; ++pixels) {
      ExpectMatch({Between(random_, 1, 9), out}, {1, 1, pixels});
    }
  }
}

TEST_P(ConvolutionTest, AnyWindowMatches) {
  for (int i = 0; i < 120; ++i) {
    ExpectMatch({Between(random_, 1, 19), Between(random_, 1, 35), 1, {AnyAxis(), AnyAxis()}},
                SmallExtent(9));
  }
}

TEST_P(ConvolutionTest, StemsMatch) {
  for (const Axis axis : {Axis{3, 2, 1}, Axis{6, 2, 2}, Axis{7, 2, 3}}) {
    for (int width = 20; width < 28; ++width) ExpectMatch({3, 16, 1, {axis, axis}}, {2, 9, width});
  }
}

TEST_P(ConvolutionTest, WinogradMatchesAtEveryEdge) {
  for (int side = 1; side <= 40; ++side) {
    const Window window = {{3, 1, side < 3 ? 1 : Between(random_, 0, 2)}, {3, 1, side % 3}};
    const ConvolutionShape shape = {7 + side, Between(random_, 1, 90), 1, window};
    ASSERT_EQ(Convolution::Choose(shape), Algorithm::kWinograd);
    ExpectMatch(shape, {Between(random_, 1, 2), side < 3 ? side : 3 + side % 7, 3 + side % 11});
  }
}

TEST_P(ConvolutionTest, WinogradAtStrideTwoMatchesAtEveryEdge) {
  for (int side = 0; side < 9; ++side) {
    const Window window = {{3, 2, Between(random_, 0, 2)}, {3, 2, side % 3}};
    const ConvolutionShape shape = {32 + 2 * side, side == 0 ? 70 : 1 + 2 * side, 1, window};
    ASSERT_EQ(Convolution::Choose(shape), Algorithm::kWinograd);
    ExpectMatch(shape, {1 + side % 2, 50 + side, 58 - side});
    ExpectMatch(shape, SmallExtent(5));
  }
}

TEST_P(ConvolutionTest, WindowsMatchOnRowsLongEnoughToBeReadInPlace) {
  for (int i = 0; i < 40; ++i) {
    ExpectMatch({Between(random_, 1, 7), Between(random_, 1, 35), 1, {AnyAxis(), AnyAxis()}},
                {1, 9, Between(random_, 200, 400)});
  }
}

TEST_P(ConvolutionTest, DeepLayersMatch) {
  ExpectMatch({3100, 70}, {1, 3, 5});
  ExpectMatch({200, 40, 1, {{3, 2, 1}, {3, 2, 1}}}, {1, 7, 7});
  ExpectMatch({800, 20, 1, {{3, 1, 1}, {3, 1, 1}}}, {1, 5, 6});
}

TEST_P(ConvolutionTest, DepthwiseMatches) {
  for (int channels = 2; channels <= 40; ++channels) {
    ExpectMatch({channels, channels, channels, {AnyAxis(), AnyAxis()}}, SmallExtent(9));
    ExpectMatch({channels, channels, channels, {{3, 1, 1}, {3, 1, 1}}}, SmallExtent());
  }
}

TEST_P(ConvolutionTest, AnEmptyBatchIsNoWork) { ExpectMatch(Assortment()[0].shape, {0, 5, 5}); }

TEST_P(ConvolutionTest, NeitherThreadsNorNeighboursChangeABit) {
  for (const Layer& layer : Assortment()) {
    const auto convolution = layer.Pack();
    const int scale = layer.shape.window.x.stride == 2 ? 5 : 1;
    Map batch = Map::Random(random_, {3, 9 * scale, 14 * scale}, layer.shape.in_channels);
    Map all(Slide(batch.extent, layer.shape.window), layer.shape.out_channels);
    convolution->Run(batch.View(), {Activation::kSilu}, all.View(), Threads(1));

    const auto last_of = [](const Map& map) {
      return Map::From({1, map.extent.height, map.extent.width}, map.channels,
                       [&](int, int y, int x, int c) { return map.At(2, y, x, c); });
    };
    Map image = last_of(batch);
    for (const int threads : {1, 2, 3, 16}) {
      Map alone(Slide(image.extent, layer.shape.window), layer.shape.out_channels);
      convolution->Run(image.View(), {Activation::kSilu}, alone.View(), Threads(threads));
      EXPECT_TRUE(Near(alone, last_of(all), 0)) << threads << " threads";
    }
  }
}

TEST_P(ConvolutionTest, WantedPixelsComeOutTheSameFromTheNeededOnesAlone) {
  for (const Layer& layer : Assortment()) {
    const auto convolution = layer.Pack();
    const int scale = layer.shape.window.x.stride == 2 ? 3 : 1;
    Map in = Map::Random(random_, {2, 18 * scale, 21 * scale}, layer.shape.in_channels);
    Map dense(Slide(in.extent, layer.shape.window), layer.shape.out_channels);
    convolution->Run(in.View(), {}, dense.View(), Threads(1));

    PixelMask wanted(dense.extent.pixels());
    wanted.front() = wanted.back() = 1;
    for (int i = 0; i < 4; ++i) wanted[random_() % wanted.size()] = 1;
    const PixelMask needed = convolution->Needs(in.extent, wanted);
    ASSERT_LT(std::ranges::count(needed, 1), in.extent.pixels() / 2);
    for (size_t i = 0; i < in.values.size(); ++i) {
      if (needed[i / in.channels] == 0) in.values[i] = std::nanf("");
    }
    Map sparse(dense.extent, dense.channels);
    convolution->Run(in.View(), {}, sparse.View(), Threads(2), {.wanted = &wanted});
    for (size_t i = 0; i < dense.values.size(); ++i) {
      if (wanted[i / dense.channels] == 0) continue;
      ASSERT_EQ(sparse.values[i], dense.values[i]);
    }
  }
}

TEST_P(ConvolutionTest, ActivationsAreAccurateOverTheirWholeRange) {
  Map in = Map::From({1, 1, 4000}, 7, [](int, int, int x, int c) {
    return (x - 2000) * 0.0123 * std::pow(10.0, c < 5 ? c - 3 : c * 5);
  });
  Map out(in.extent, in.channels);
  for (const Activation activation : kActivations) {
    Apply(in.View(), {activation}, out.View(), Threads(1));
    EXPECT_TRUE(Near(out, Activated(in, activation), 4e-7)) << static_cast<int>(activation);
  }
}

TEST_P(ConvolutionTest, ActivationsPassNanOn) {
  for (const Activation activation : kActivations) {
    Map in({1, 1, 1}, 1);
    Map out = Map::Random(random_, in.extent, 1);
    Apply(in.View(), {activation}, out.View(), Threads(1));
    EXPECT_TRUE(std::isnan(out.values[0]));
  }
}

TEST_P(ConvolutionTest, PoolingAndUpsamplingMatch) {
  for (int channels = 1; channels <= 35; ++channels) {
    Map in = Map::Random(random_, SmallExtent(5), channels, Gap());
    const auto axis = [&] {
      const int size = Between(random_, 1, 5);
      return Axis{size, Between(random_, 1, 3), Between(random_, 0, size / 2)};
    };
    const Window window = {axis(), axis()};
    Map pooled(Slide(in.extent, window), channels, Gap());
    MaxPool(in.View(), window, pooled.View(), Threads(1));
    EXPECT_TRUE(Near(pooled, Pooled(in, window), 0));

    const Map expected = Enlarged(in, 2 + channels % 3);
    Map enlarged(expected.extent, channels, Gap());
    Upsample(in.View(), enlarged.View(), Threads(2));
    EXPECT_TRUE(Near(enlarged, expected, 0));
  }
}

TEST_P(ConvolutionTest, AnyAboveSeesEveryChannel) {
  for (int channels = 1; channels <= 35; ++channels) {
    Map in = Map::From({1, 2, channels}, channels,
                       [](int, int y, int x, int c) { return y == 1 && x == c ? -1 : -3; });
    PixelMask expected(channels, 0);
    expected.resize(2 * expected.size(), 1);
    EXPECT_EQ(AnyAbove(in.View(), -2, Threads(1)), expected);
  }
}

BOXSERVE_ON_EACH_TARGET(ConvolutionTest);

}  // namespace
}  // namespace boxserve::conv::oracle
