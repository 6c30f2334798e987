#include <gtest/gtest.h>

#include "tests/fuzz/fuzzer.h"
#include "tests/fuzz/request_fuzzer.h"

namespace boxserve::fuzz {
namespace {

TEST(RequestCorpus, EachGetsTheCodeThatItsNameStartsWith) {
  const auto corpus = ReadCorpus("corpus/request");
  ASSERT_GT(corpus.size(), 8);
  for (const auto& [name, input] : corpus) {
    EXPECT_EQ(Name(AnswerTo(input)), name.substr(0, name.find('-'))) << name;
  }
}

TEST(RequestCorpus, DamagedRequestsKeepThePromises) {
  for (const auto& [name, input] : ReadCorpus("corpus/request")) FeedDamaged(input, 100);
}

}  // namespace
}  // namespace boxserve::fuzz
