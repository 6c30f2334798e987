#include "core/image/decode.h"

#include <gmock/gmock.h>

#include <climits>
#include <string>
#include <vector>

#include "core/base/error.h"

namespace boxserve {
namespace {

using std::operator""sv;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

std::vector<int> Pixels(std::string_view bytes, PixelFormat format) {
  const Image image = DecodeImage(RawImage{bytes, {2, 1}, format});
  return {image.rgb.get(), image.rgb.get() + image.bytes()};
}

// The message with which both the probe and the decoder refuse `source`.
std::string Refusal(const ImageSource& source) {
  EXPECT_THROW(DecodeImage(source), Error);
  try {
    ProbeImage(source);
  } catch (const Error& error) {
    EXPECT_EQ(error.code(), Code::kInvalidArgument);
    return error.what();
  }
  return "accepted";
}

std::string Refusal(std::string_view file) { return Refusal(EncodedImage{file}); }

TEST(RawImage, EachFormatBecomesRgbAndAlphaIsIgnored) {
  EXPECT_THAT(Pixels("\1\2\3\4\5\6", PixelFormat::kRgb), ElementsAre(1, 2, 3, 4, 5, 6));
  EXPECT_THAT(Pixels("\1\2\3\4\5\6", PixelFormat::kBgr), ElementsAre(3, 2, 1, 6, 5, 4));
  EXPECT_THAT(Pixels("\1\2\3\0\4\5\6\7"sv, PixelFormat::kRgba), ElementsAre(1, 2, 3, 4, 5, 6));
  EXPECT_THAT(Pixels("\1\2\3\0\4\5\6\7"sv, PixelFormat::kBgra), ElementsAre(3, 2, 1, 6, 5, 4));
  EXPECT_THAT(Pixels("\1\2", PixelFormat::kGray), ElementsAre(1, 1, 1, 2, 2, 2));
}

TEST(RawImage, TheWrongLengthNamesBothLengths) {
  EXPECT_THAT(Refusal(RawImage{"12345", {2, 1}, PixelFormat::kBgr}),
              HasSubstr("has 5 bytes, but 2 x 1 BGR pixels take 6"));
  EXPECT_THAT(Refusal(RawImage{"12345678", {2, 1}, PixelFormat::kRgb}), HasSubstr("has 8 bytes"));
}

TEST(RawImage, ImpossibleSizesAreRefused) {
  for (const Size size : {Size{0, 0}, {4, 0}, {-1, -1}, {INT_MAX, INT_MAX}, {INT_MIN, 2}}) {
    EXPECT_THAT(Refusal(RawImage{"123", size}), HasSubstr("from 1 to 1000000"));
  }
}

TEST(EncodedImage, WhatIsNoImageIsDescribed) {
  EXPECT_THAT(Refusal(""sv), HasSubstr("empty"));
  EXPECT_THAT(Refusal("\x80\x81\x82"sv), HasSubstr("(3 bytes) is not an image"));
  EXPECT_THAT(Refusal("data:image/png;base64,iVBOR"sv),
              AllOf(HasSubstr("not an image"), HasSubstr("'data:image/png")));
  EXPECT_THAT(Refusal("BMW owners' manual, page 1"sv), HasSubstr("it is text"));
}

TEST(EncodedImage, OtherFormatsAreRefusedByName) {
  EXPECT_THAT(Refusal("\0\0\0\30ftypheic\0\0\0\0mif1heic"sv), HasSubstr("HEIC"));
  EXPECT_THAT(Refusal("\0\0\0\24ftypisom\0\0\0\0mp41avif"sv), HasSubstr("MP4"));
  EXPECT_THAT(Refusal("\xFF\x0A\xFA"sv), HasSubstr("JPEG XL"));
  EXPECT_THAT(Refusal("\0\0\0\x0CjP  \r\n"sv), HasSubstr("JPEG 2000"));
  EXPECT_THAT(Refusal("v/1\1\2"sv), HasSubstr("OpenEXR"));
  EXPECT_THAT(Refusal("P6\n1 1\n255\nabc"sv), HasSubstr("Netpbm"));
  EXPECT_THAT(Refusal("<?xml version='1.0'?><svg/>"sv), HasSubstr("SVG"));
  EXPECT_THAT(Refusal("II*\0\20\0\0\0CR\2\0"sv), HasSubstr("camera raw"));
}

TEST(EncodedImage, TheProbeNeedsOnlyTheHeader) {
  constexpr auto kHeader = "\x89PNG\r\n\x1A\n\0\0\0\rIHDR\0\0\xEA\x60\0\0\xC3\x50"sv;
  EXPECT_EQ(ProbeImage(EncodedImage{kHeader}), (Size{60'000, 50'000}));
}

TEST(EncodedImage, ImpossibleSizesAreRefused) {
  EXPECT_THAT(Refusal("\x89PNG\r\n\x1A\n\0\0\0\rIHDR\0\0\0\0\0\0\0\1"sv), HasSubstr("is 0"));
  EXPECT_THAT(Refusal("\x89PNG\r\n\x1A\n\0\0\0\rIHDR\xFF\xFF\xFF\xFF\0\0\0\1"sv),
              HasSubstr("4294967295 x 1 pixels"));
}

}  // namespace
}  // namespace boxserve
