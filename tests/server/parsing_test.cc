#include <gtest/gtest.h>

#include <random>

#include "server/address.h"
#include "server/http/origin.h"
#include "server/units.h"

namespace boxserve {
namespace {

using namespace std::chrono_literals;

TEST(UnitsTest, ReadsSizesPixelsAndDurations) {
  EXPECT_EQ(ParseBytes("64MiB"), 67'108'864);
  EXPECT_EQ(ParseBytes("64Mi"), 67'108'864);
  EXPECT_EQ(ParseBytes("1.5 gb"), 1'500'000'000);
  EXPECT_EQ(ParseBytes("1000"), 1000);
  EXPECT_EQ(ParsePixels("0.3MP"), 300'000);
  EXPECT_EQ(ParseDuration("2ms"), 2ms);
  EXPECT_EQ(ParseDuration("1.5m"), 90s);
  EXPECT_EQ(ParseDuration("0"), 0s);
}

TEST(UnitsTest, RefusesWhatItWouldHaveToGuess) {
  for (const char* text : {"", "MiB", "-1", "1e3", "1.2.3", "64M", "nan", "99999999999999GiB"}) {
    EXPECT_THROW(ParseBytes(text), Error) << text;
  }
  EXPECT_THROW(ParseDuration("5"), Error);
  EXPECT_THROW(ParseInteger("3x", 0, 9), Error);
  EXPECT_THROW(ParseInteger("10", 0, 9), Error);
  EXPECT_THROW(ParseFinite("inf"), Error);
  EXPECT_THROW(ParseSwitch("maybe"), Error);
}

TEST(UnitsTest, WhatItPrintsReadsBackExactly) {
  EXPECT_EQ(FormatBytes(512 << 20), "512MiB");
  EXPECT_EQ(FormatDuration(300s), "5m");
  std::mt19937 random(1);
  for (int i = 0; i < 2000; ++i) {
    const int64_t value = (random() % 5000 << random() % 21) * (i % 2 ? 1000 : 1);
    EXPECT_EQ(ParseBytes(FormatBytes(value)), value);
    EXPECT_EQ(ParsePixels(FormatPixels(value)), value);
    EXPECT_EQ(ParseDuration(FormatDuration(std::chrono::microseconds(value))).count(), value);
  }
}

TEST(AddressTest, ReadsAndPrintsBothFamilies) {
  for (const char* text : {"127.0.0.1:0", "localhost:65535", "[::1]:50051"}) {
    EXPECT_EQ(ParseAddress(text).ToString(), text);
  }
  EXPECT_EQ(ParseAddress("[::]:1").host, "::");
  for (const char* text : {"", "50051", ":1", "a:", "a:65536", "::1:5", "[]:1", "http://a:1"}) {
    EXPECT_THROW(ParseAddress(text), Error) << text;
  }
}

TEST(AddressTest, NamesThatOnlyLookLikeLoopbackAreNot) {
  for (const char* host : {"localhost", "app.localhost", "127.0.0.2", "::1"}) {
    EXPECT_TRUE(IsLoopback(host)) << host;
  }
  for (const char* host : {"127.0.0.1.example", "localhost.example", "notlocalhost", "0.0.0.0"}) {
    EXPECT_FALSE(IsLoopback(host)) << host;
  }
}

TEST(OriginCheckTest, OnLoopbackOnlyNamesThatCannotBeReboundAreAnswered) {
  const http::OriginCheck check("127.0.0.1", {"Boxes.example"});
  for (const char* host : {"", "LocalHost:8051", "[::1]:8051", "127.0.0.1", "boxes.example:80"}) {
    EXPECT_FALSE(check.Refusal(host, "")) << host;
  }
  for (const char* host : {"other.example:8051", "127.0.0.1.example", "[", ":"}) {
    EXPECT_TRUE(check.Refusal(host, "")) << host;
  }
}

TEST(OriginCheckTest, ElsewhereAnyNameIsAnsweredUnlessSomeAreListed) {
  EXPECT_FALSE(http::OriginCheck("0.0.0.0", {}).Refusal("other.example", ""));
  EXPECT_TRUE(http::OriginCheck("0.0.0.0", {"boxes.example"}).Refusal("other.example", ""));
}

TEST(OriginCheckTest, APageMustComeFromTheSameHostAndPort) {
  const http::OriginCheck check("0.0.0.0", {});
  EXPECT_FALSE(check.Refusal("localhost:8051", "http://localhost:8051"));
  for (const char* origin : {"null", "http://localhost:3000", "http://localhost:8051.example"}) {
    EXPECT_TRUE(check.Refusal("localhost:8051", origin)) << origin;
  }
}

}  // namespace
}  // namespace boxserve
