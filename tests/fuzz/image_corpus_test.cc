#include <gmock/gmock.h>

#include "core/base/error.h"
#include "core/image/decode.h"
#include "tests/fuzz/fuzzer.h"

namespace boxserve::fuzz {
namespace {

std::string Pixels(std::string_view file) {
  const Image image = DecodeImage(EncodedImage{file});
  return {image.rgb.get(), image.rgb.get() + image.bytes()};
}

// A cut may only go unnoticed where it takes nothing of the picture, as in a last row's padding.
TEST(ImageCorpus, NoCutGivesPartOfAPicture) {
  const auto corpus = ReadCorpus("corpus/image");
  ASSERT_GT(corpus.size(), 30);
  for (const auto& [name, file] : corpus) {
    const std::string whole = Pixels(file);
    for (size_t length = 18; length < file.size(); length += 1 + length / 40) {
      SCOPED_TRACE(name + " cut to " + std::to_string(length));
      try {
        EXPECT_TRUE(Pixels(file.substr(0, length)) == whole);
        EXPECT_GT(length, file.size() - 16);
      } catch (const Error& error) {
        EXPECT_THAT(error.what(), testing::HasSubstr("is cut short"));
      }
    }
  }
}

TEST(ImageCorpus, DamagedFilesKeepThePromises) {
  for (const auto& [name, file] : ReadCorpus("corpus/image")) FeedDamaged(file, 100);
}

}  // namespace
}  // namespace boxserve::fuzz
