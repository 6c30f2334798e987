#include "kernels/conv/attention.h"

#include "tests/kernels/conv/oracle.h"

namespace boxserve::conv::oracle {
namespace {

using AttentionTest = EachTarget;

std::vector<double> PlainAttention(const AttentionShape& shape, const AttentionHead& head) {
  std::vector<double> out(int64_t{shape.queries} * shape.width);
  for (int query = 0; query < shape.queries; ++query) {
    std::vector<double> weights(shape.keys);
    double total = 0;
    for (int key = 0; key < shape.keys; ++key) {
      for (int k = 0; k < shape.depth; ++k) {
        weights[key] += double{head.queries.At(query, k)} * head.keys.At(key, k);
      }
      weights[key] = std::exp(weights[key] * shape.scale);
      total += weights[key];
    }
    for (int key = 0; key < shape.keys; ++key) {
      for (int c = 0; c < shape.width; ++c) {
        out[query * shape.width + c] += weights[key] / total * head.values.At(key, c);
      }
    }
  }
  return out;
}

TEST_P(AttentionTest, MatchesItsDefinitionInAnyLayoutOnAnyThreads) {
  for (int round = 0; round < 60; ++round) {
    // The larger scale takes scores past what a float's exponential can hold.
    const AttentionShape shape = {Between(random_, 1, 55), Between(random_, 1, 90),
                                  Between(random_, 1, 9), Between(random_, 1, 85),
                                  round % 5 == 0 ? 60.0F : 0.7F};
    std::vector<std::vector<float>> owned;
    const auto tokens = [&](int rows, int columns) {
      const float* data = owned.emplace_back(Noise(random_, int64_t{rows} * columns)).data();
      return Between(random_, 0, 1) == 1 ? Tokens{data, columns, 1} : Tokens{data, 1, rows};
    };
    std::vector<float> alone(int64_t{shape.queries} * shape.width);
    std::vector<float> shared = alone;
    AttentionHead head = {tokens(shape.queries, shape.depth), tokens(shape.keys, shape.depth),
                          tokens(shape.keys, shape.width), alone.data(), shape.width};
    Attend(shape, {&head, 1}, Threads(1));
    head.out = shared.data();
    Attend(shape, {&head, 1}, Threads(3));

    ASSERT_EQ(shared, alone);
    const std::vector<double> expected = PlainAttention(shape, head);
    for (size_t i = 0; i < alone.size(); ++i) ASSERT_NEAR(alone[i], expected[i], 3e-5) << round;
  }
}

BOXSERVE_ON_EACH_TARGET(AttentionTest);

}  // namespace
}  // namespace boxserve::conv::oracle
