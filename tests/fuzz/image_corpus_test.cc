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

// A PNG that stops between its pixels and a later chunk looks just like one that lacks only IEND.
// This is where the name of that chunk starts, or the end of any other file.
size_t LaterChunk(std::string_view file) {
  const size_t pixels = file.find("IDAT");
  return std::min({file.find("eXIf", pixels), file.find("fcTL", pixels), file.size()});
}

// A cut may only go unnoticed where it takes nothing of the image, as in a last row's padding.
TEST(ImageCorpus, NoCutGivesPartOfAnImage) {
  const auto corpus = ReadCorpus("corpus/image");
  ASSERT_GT(corpus.size(), 30);
  const std::string png_end("\0\0\0\0IEND\xAE\x42\x60\x82", 12);
  for (const auto& [name, file] : corpus) {
    const size_t later = LaterChunk(file);
    for (size_t length = 18; length < file.size(); length += 1 + length / 40) {
      SCOPED_TRACE(name + " cut to " + std::to_string(length));
      try {
        const std::string pixels = Pixels(file.substr(0, length));
        const bool before_later = later < file.size() && length <= later;
        const std::string whole = before_later ? file.substr(0, later - 4) + png_end : file;
        EXPECT_TRUE(pixels == Pixels(whole));
        EXPECT_GE(length, later - 16);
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
