#include <gtest/gtest.h>

#include "tests/fuzz/fuzzer.h"

namespace boxserve::fuzz {
namespace {

TEST(OnnxCorpus, EachFileIsOpenedOrRefusedHoweverItIsDamaged) {
  const auto corpus = ReadCorpus("corpus/onnx");
  ASSERT_GT(corpus.size(), 3);
  for (const auto& [name, input] : corpus) {
    Feed(input);
    FeedDamaged(input, 30);
  }
}

}  // namespace
}  // namespace boxserve::fuzz
