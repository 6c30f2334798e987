#include "server/units.h"

#include <climits>
#include <cmath>
#include <optional>
#include <span>

#include "core/base/error.h"
#include "core/base/strings.h"
#include "core/base/text.h"

namespace boxserve {
namespace {

struct Unit {
  const char* suffix;
  int64_t scale;
};

// Largest first. A duration has no bare form, because nobody agrees on its unit.
constexpr Unit kByteUnits[] = {
    {"GiB", 1 << 30}, {"GB", 1'000'000'000}, {"MiB", 1 << 20}, {"MB", 1'000'000},
    {"KiB", 1 << 10}, {"kB", 1'000},         {"B", 1},         {"", 1},
    {"Gi", 1 << 30},  {"Mi", 1 << 20},       {"Ki", 1 << 10}};
constexpr Unit kPixelUnits[] = {{"MP", 1'000'000}, {"", 1}};
constexpr Unit kTimeUnits[] = {
    {"h", 3'600'000'000}, {"m", 60'000'000}, {"s", 1'000'000}, {"ms", 1'000}, {"us", 1}};

// Far above any real setting, and low enough for sums and nanoseconds to fit in 64 bits.
constexpr double kLargestQuantity = 1e15;

Error Unexpected(std::string_view expected, std::string_view text) {
  return Error(Code::kInvalidArgument, "expected {}, but got {}.", expected, Quoted(text));
}

int64_t ParseQuantity(std::string_view text, std::span<const Unit> units,
                      std::string_view expected) {
  if (text == "0") return 0;
  const std::string_view digits = text.substr(0, text.find_first_not_of("0123456789."));
  std::string suffix = Lowercase(text.substr(digits.size()));
  if (suffix.starts_with(' ')) suffix.erase(0, 1);
  const std::optional<double> number = ParseNumber<double>(digits);
  for (const Unit& unit : units) {
    if (!number || suffix != Lowercase(unit.suffix)) continue;
    const double value = *number * static_cast<double>(unit.scale);
    if (value <= kLargestQuantity) return std::llround(value);
  }
  throw Unexpected(expected, text);
}

std::string FormatQuantity(int64_t value, std::span<const Unit> units) {
  for (const Unit& unit : units) {
    if (value != 0 && value % unit.scale == 0) {
      return fmt::format("{}{}", value / unit.scale, unit.suffix);
    }
  }
  return "0";
}

}  // namespace

int ParseInteger(std::string_view text, int least, int most) {
  const std::optional<int> value = ParseNumber<int>(text);
  if (value && *value >= least && *value <= most) return *value;
  throw Unexpected(fmt::format("a whole number from {} to {}", least, most), text);
}

double ParseFinite(std::string_view text) {
  const std::optional<double> value = ParseNumber<double>(text);
  if (value && std::isfinite(*value)) return *value;
  throw Unexpected("a finite number", text);
}

bool ParseSwitch(std::string_view text) {
  const std::string word = Lowercase(text);
  if (word == "on" || word == "true" || word == "1") return true;
  if (word == "off" || word == "false" || word == "0") return false;
  throw Unexpected("on or off (or true or false)", text);
}

void ParseLabelScores(std::string_view text, std::map<std::string, float>& scores) {
  const char* start = text.data();
  for (const std::string_view piece : Split(text, ',')) {
    const size_t colon = piece.rfind(':');
    if (colon == std::string_view::npos) continue;
    const std::optional score = ParseNumber<float>(Trim(piece.substr(colon + 1)));
    if (!score) continue;
    const std::string_view label = Trim({start, piece.data() + colon});
    const bool added = scores.emplace(label, *score).second;
    if (!added) throw Error(Code::kInvalidArgument, "{} is given twice.", Quoted(label));
    if (piece.end() == text.end()) return;
    start = piece.end() + 1;
  }
  throw Error(Code::kInvalidArgument,
              "expected LABEL:SCORE, such as person:0.5,car:0.3, but got {}.", Quoted(text));
}

void ParseIntegers(std::string_view text, std::vector<int>& integers) {
  for (const std::string_view item : Split(text, ',')) {
    integers.push_back(ParseInteger(Trim(item), INT_MIN, INT_MAX));
  }
}

int64_t ParseBytes(std::string_view text) {
  return ParseQuantity(text, kByteUnits, "a size such as 64MiB or 2GB");
}

int64_t ParsePixels(std::string_view text) {
  return ParseQuantity(text, kPixelUnits, "a number of pixels such as 120MP or 640000");
}

std::chrono::microseconds ParseDuration(std::string_view text) {
  return std::chrono::microseconds(
      ParseQuantity(text, kTimeUnits, "a duration with its unit, such as 2ms, 10s or 5m"));
}

std::string FormatBytes(int64_t bytes) { return FormatQuantity(bytes, kByteUnits); }

std::string FormatPixels(int64_t pixels) { return FormatQuantity(pixels, kPixelUnits); }

std::string FormatDuration(std::chrono::microseconds duration) {
  return FormatQuantity(duration.count(), kTimeUnits);
}

}  // namespace boxserve
