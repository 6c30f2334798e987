#include "core/fusion/program.h"

#include <gtest/gtest.h>

#include <deque>
#include <stdexcept>

#include "tests/kernels/conv/oracle.h"

namespace boxserve::fusion {
namespace {

using conv::Activation;
using conv::oracle::Between;
using conv::oracle::Layer;
using conv::oracle::Map;

std::deque<Map> Outputs(const Program& program, std::vector<Map> inputs,
                        kernels::Threads& threads) {
  std::vector<conv::FeatureMap> views(inputs.size());
  std::ranges::transform(inputs, views.begin(), &Map::View);
  std::deque<Map> outputs;
  const auto allocate = [&](const conv::Extent& extent, int channels) {
    return outputs.emplace_back(extent, channels).values.data();
  };
  program.Run(views, allocate, threads);
  return outputs;
}

// Grows a random network, and works out each of its maps naively on the way.
class RandomNetwork {
 public:
  explicit RandomNetwork(int seed, bool in_int8 = false) : random_(seed), in_int8_(in_int8) {
    AddInput();
    for (int i = 0; i < 30; ++i) Grow();
    for (const Node& node : nodes_) {
      for (int times = Between(random_, in_int8 ? -20 : -3, 2); times > 0; --times) Return(node);
    }
    Return(nodes_.back());
    program.ConvolveBeforeUpsampling();
  }

  Program program;
  std::vector<Map> inputs;
  std::vector<Map> expected;

 private:
  struct Node {
    Program::Id id;
    Map map;
  };

  void Return(const Node& node) {
    program.Output(node.id);
    expected.push_back(node.map);
  }

  Node Pick() { return nodes_[random_() % nodes_.size()]; }

  void AddInput() {
    inputs.push_back(Map::Random(random_, {2, 4, 6}, Between(random_, 1, 12)));
    nodes_.push_back({program.Input(inputs.back().channels), inputs.back()});
  }

  Node Convolved(int channels) {
    const Node in = Pick();
    return Convolved(in, channels, Between(random_, 0, 1) * 2 + 1);
  }

  Node Convolved(const Node& in, int channels, int side) {
    const Layer layer(random_, in.map.channels, channels, side);
    // Some layers keep fp32, as sensitive ones do.
    const bool rounds = in_int8_ && Between(random_, 0, 7) > 0;
    return {program.Convolve(in.id, rounds ? layer.PackInt8(RangeOf(in.map)) : layer.Pack()),
            layer(in.map)};
  }

  // Any chain of activations and sums, of which only the end is seen by others.
  void AddChain() {
    bool only_use = Between(random_, 0, 2) > 0;
    Node node = only_use ? Convolved(Between(random_, 1, 12)) : Pick();
    for (int links = Between(random_, 1, 4); links > 0; --links, only_use = true) {
      if (Between(random_, 0, 1) == 0) {
        const auto activation = conv::oracle::AnyActivation(random_);
        node = {program.Activate({node.id, only_use}, activation), Activated(node.map, activation)};
        continue;
      }
      Node other = Pick();
      const bool fresh = other.map.channels != node.map.channels;
      if (fresh) other = Convolved(node.map.channels);
      node = {program.Add({node.id, only_use}, {other.id, fresh}), Sum(node.map, other.map)};
    }
    nodes_.push_back(node);
  }

  Node Sliced(const Node& in, int first, int channels) {
    return {program.Slice(in.id, first, channels),
            Map::From(in.map.extent, channels,
                      [&](int n, int y, int x, int c) { return in.map.At(n, y, x, first + c); })};
  }

  // Often with both halves of a split side by side, as in a YOLO.
  void AddConcatenation() {
    std::vector<Node> parts;
    for (int count = Between(random_, 1, 3); count > 0; --count) {
      const Node whole = Pick();
      if (whole.map.channels > 24) continue;
      const int cut = Between(random_, 0, whole.map.channels - 1);
      if (cut % 2 == 0) {
        parts.push_back(whole);
        continue;
      }
      nodes_.push_back(parts.emplace_back(Sliced(whole, 0, cut)));
      nodes_.push_back(parts.emplace_back(Sliced(whole, cut, whole.map.channels - cut)));
    }
    if (!parts.empty()) nodes_.push_back(Joined(parts));
  }

  Node Joined(std::vector<Node> parts) {
    if (Between(random_, 0, 2) == 0) std::ranges::shuffle(parts, random_);
    std::vector<Program::Id> ids;
    std::vector<std::pair<const Map*, int>> channels;
    for (const Node& part : parts) {
      ids.push_back(part.id);
      for (int c = 0; c < part.map.channels; ++c) channels.emplace_back(&part.map, c);
    }
    const auto value = [&](int n, int y, int x, int c) {
      return channels[c].first->At(n, y, x, channels[c].second);
    };
    return {program.Concatenate(ids),
            Map::From(parts[0].map.extent, static_cast<int>(channels.size()), value)};
  }

  Node PooledAndEnlarged(const Node& in) {
    const conv::Window window = {{3, 2, 1}, {3, 2, 1}};
    return {program.Upsample(program.MaxPool(in.id, window), 2),
            Enlarged(Pooled(in.map, window), 2)};
  }

  // The joint of a YOLO's neck. Now and then others may read its maps, which must then be kept.
  void AddJoint() {
    const Node enlarged = PooledAndEnlarged(Pick());
    const Node joined = Joined({enlarged, Pick()});
    for (int readers = Between(random_, 1, 2); readers > 0; --readers) {
      const Node sums = Convolved(joined, Between(random_, 1, 20), 1);
      nodes_.push_back({program.Activate({sums.id, true}, Activation::kSilu),
                        Activated(sums.map, Activation::kSilu)});
    }
    const int shared = Between(random_, 0, 5);
    if (shared < 2) nodes_.push_back(shared == 0 ? enlarged : joined);
  }

  void Grow() {
    const int choice = Between(random_, 0, 10);
    if (choice == 0) {
      AddInput();
    } else if (choice == 1) {
      nodes_.push_back(PooledAndEnlarged(Pick()));
    } else if (choice == 10) {
      AddJoint();
    } else if (choice < 6) {
      AddChain();
    } else {
      AddConcatenation();
    }
  }

  std::mt19937 random_;
  bool in_int8_;
  std::vector<Node> nodes_;
};

void ExpectMatch(const RandomNetwork& network, kernels::Threads& threads) {
  const std::deque<Map> outputs = Outputs(network.program, network.inputs, threads);
  ASSERT_EQ(outputs.size(), network.expected.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    ASSERT_TRUE(Near(outputs[i], network.expected[i], 2e-4)) << "output " << i;
  }
}

TEST(ProgramTest, RandomNetworksMatchLayerByLayerEvaluation) {
  for (int seed = 0; seed < 200; ++seed) {
    SCOPED_TRACE(seed);
    ExpectMatch(RandomNetwork(seed), conv::oracle::Threads(1));
  }
}

TEST(ProgramTest, RandomNetworksInInt8StayNearFloatsAndSomeKeepBytes) {
  int changed_by_bytes = 0;
  for (int seed = 0; seed < 120; ++seed) {
    SCOPED_TRACE(seed);
    RandomNetwork network(seed, /*in_int8=*/true);
    const std::deque<Map> floats =
        Outputs(network.program, network.inputs, conv::oracle::Threads(1));
    network.program.KeepBytesBetweenInt8Layers();
    const std::deque<Map> bytes =
        Outputs(network.program, network.inputs, conv::oracle::Threads(2));
    for (size_t i = 0; i < bytes.size(); ++i) {
      // Rounding is in proportion to a map's range, not to each value.
      const float peak = std::abs(
          std::ranges::max(network.expected[i].values, {}, [](float x) { return std::abs(x); }));
      ASSERT_TRUE(Near(bytes[i], network.expected[i], 0.01 + 0.05 * peak)) << "output " << i;
      changed_by_bytes += bytes[i].values != floats[i].values ? 1 : 0;
    }
  }
  EXPECT_GT(changed_by_bytes, 20);
}

Map Attended(const Map& in, const conv::PixelAttention& attention) {
  const auto [depth, width, scale] = attention;
  const auto value = [&](int n, int y, int x, int c) {
    const int query = c / width * attention.channels_of_head();
    double total = 0;
    double mixed = 0;
    for (int pixel = 0; pixel < in.extent.height * in.extent.width; ++pixel) {
      const auto other = [&](int channel) {
        return in.At(n, pixel / in.extent.width, pixel % in.extent.width, query + channel);
      };
      double score = 0;
      for (int k = 0; k < depth; ++k) score += in.At(n, y, x, query + k) * other(depth + k);
      total += std::exp(score * scale);
      mixed += std::exp(score * scale) * other(2 * depth + c % width);
    }
    return static_cast<float>(mixed / total);
  };
  return Map::From(in.extent, attention.Heads(in.channels) * width, value);
}

TEST(ProgramTest, AttentionKeepsToItsImageAndToFloatsAmongLayersInInt8) {
  std::mt19937 random(2);
  const conv::PixelAttention attention = {.depth = 3, .width = 10, .scale = 0.6F};
  const Map image = Map::Random(random, {2, 3, 5}, 8);
  const Layer before(random, 8, 32, 1);
  const Layer beside(random, 32, 4, 1);
  const Layer after(random, 20, 4, 1);
  const Map tokens = before(image);
  const Map attended = Attended(tokens, attention);

  Program program;
  const Program::Id in = program.Convolve(program.Input(8), before.Pack());
  const Program::Id out =
      program.Convolve(program.Attend(in, attention), after.PackInt8(RangeOf(attended)));
  program.Convolve(in, beside.PackInt8(RangeOf(tokens)));
  program.Output(out);
  program.KeepBytesBetweenInt8Layers();

  EXPECT_TRUE(Near(Outputs(program, {image}, conv::oracle::Threads(3))[0], after(attended), 0.02));
}

TEST(ProgramTest, ASumBroadcastsWhicheverSideIsSmaller) {
  std::mt19937 random(1);
  const Layer layer(random, 3, 5, 1);
  for (const auto& [first, second] : {std::pair<conv::Extent, conv::Extent>{{2, 3, 4}, {2, 1, 1}},
                                      {{1, 1, 1}, {2, 3, 4}},
                                      {{2, 3, 1}, {1, 1, 4}}}) {
    Program program;
    const Program::Id convolved = program.Convolve(program.Input(3), layer.Pack());
    const Program::Id gated = program.Activate({convolved, true}, Activation::kSigmoid);
    const Program::Id sum = program.Add({gated, true}, {program.Input(5), true});
    program.Output(program.Activate({sum, true}, Activation::kRelu));
    const Map a = Map::Random(random, first, 3);
    const Map b = Map::Random(random, second, 5);

    const auto stretched = [](const Map& map) {
      return Map::From({2, 3, 4}, 5, [&](int n, int y, int x, int c) {
        return map.At(n % map.extent.batch, y % map.extent.height, x % map.extent.width, c);
      });
    };
    const Map expected = Sum(stretched(Activated(layer(a), Activation::kSigmoid)), stretched(b));
    EXPECT_TRUE(Near(Outputs(program, {a, b}, conv::oracle::Threads(2))[0],
                     Activated(expected, Activation::kRelu), 1e-5));
  }
}

TEST(ProgramTest, ConvolvingBeforeUpsamplingChangesOnlyTheRounding) {
  std::mt19937 random(2);
  const Layer layer(random, 100, 85, 1);
  Program program;
  const Program::Id fine = program.Input(30);
  const std::array parts = {fine, program.Upsample(program.Input(70), 4)};
  program.Output(program.Convolve(program.Concatenate(parts), layer.Pack()));
  const std::vector inputs = {Map::Random(random, {2, 12, 20}, 30),
                              Map::Random(random, {2, 3, 5}, 70)};
  const Map before = Outputs(program, inputs, conv::oracle::Threads(2))[0];

  program.ConvolveBeforeUpsampling();

  const Map after = Outputs(program, inputs, conv::oracle::Threads(2))[0];
  EXPECT_TRUE(Near(after, before, 1e-5));
  EXPECT_NE(after.values, before.values);
  EXPECT_THROW(Outputs(program, {inputs[0], Map({2, 6, 10}, 70)}, conv::oracle::Threads(1)),
               std::invalid_argument);
}

TEST(ProgramTest, ConcurrentRunsDoNotShareMemory) {
  const RandomNetwork network(7);
  conv::oracle::Threads(4).ForEachTask(
      40, [&](int64_t /*run*/) { ExpectMatch(network, conv::oracle::Threads(2)); });
}

TEST(ProgramTest, RefusesSizesThatDoNotFit) {
  Program program;
  const Program::Id a = program.Input(2);
  const Program::Id b = program.Input(2);
  program.Output(program.MaxPool(program.Add({a, true}, {b, true}), {{3}, {3}}));
  const Map large({1, 4, 4}, 2);
  const Map small({1, 2, 4}, 2);
  EXPECT_NO_THROW(Outputs(program, {large, large}, conv::oracle::Threads(1)));
  EXPECT_THROW(Outputs(program, {large, small}, conv::oracle::Threads(1)), std::invalid_argument);
  EXPECT_THROW(Outputs(program, {small, small}, conv::oracle::Threads(1)), std::invalid_argument);
  EXPECT_THROW(Outputs(program, {large, Map({1, 4, 4}, 3)}, conv::oracle::Threads(1)),
               std::invalid_argument);
}

}  // namespace
}  // namespace boxserve::fusion
