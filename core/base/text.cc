#include "core/base/text.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <vector>

#include "core/base/strings.h"

namespace boxserve {
namespace {

constexpr size_t kLongestQuote = 120;
constexpr size_t kMostListed = 10;

// The length of the well-formed UTF-8 sequence that starts `text`, or 0 (RFC 3629, section 4).
size_t SequenceLength(std::string_view text) {
  const auto byte = [&](size_t i) { return i < text.size() ? static_cast<uint8_t>(text[i]) : 0; };
  const int lead = byte(0);
  if (lead < 0x80) return 1;
  if (lead < 0xC2 || lead > 0xF4) return 0;
  const size_t length = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  const int lowest = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  const int highest = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  if (byte(1) < lowest || byte(1) > highest) return 0;
  for (size_t i = 2; i < length; ++i) {
    if ((byte(i) & 0xC0) != 0x80) return 0;
  }
  return length;
}

char32_t CodePoint(std::string_view sequence) {
  const auto lead = static_cast<uint8_t>(sequence[0]);
  char32_t point = sequence.size() == 1 ? lead : lead & (0x7F >> sequence.size());
  for (const char c : sequence.substr(1)) point = point << 6 | (c & 0x3F);
  return point;
}

// Beyond ASCII, the characters that start an escape sequence, break a line or reorder it.
bool IsUnicodeControl(char32_t point) {
  const auto within = [&](char32_t first, char32_t last) {
    return point >= first && point <= last;
  };
  const bool is_c1 = within(0x80, 0x9F);
  const bool breaks_line = within(0x2028, 0x2029);
  const bool is_bidirectional =
      point == 0x061C || within(0x200E, 0x200F) || within(0x202A, 0x202E) || within(0x2066, 0x2069);
  return is_c1 || breaks_line || is_bidirectional;
}

char LowercaseLetter(char c) { return c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c; }

size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), size_t{0});
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const size_t replaced =
          diagonal + (LowercaseLetter(letter) == LowercaseLetter(b[j - 1]) ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

std::string_view Trim(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

std::string Lowercase(std::string_view text) {
  std::string lower(text);
  std::ranges::transform(lower, lower.begin(), LowercaseLetter);
  return lower;
}

std::vector<std::string_view> Split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (size_t start = 0; start <= text.size();) {
    const size_t end = std::min(text.find(separator, start), text.size());
    parts.push_back(text.substr(start, end - start));
    start = end + 1;
  }
  return parts;
}

std::string ValidUtf8(std::string_view text) {
  std::string valid;
  valid.reserve(text.size());
  while (!text.empty()) {
    const size_t length = SequenceLength(text);
    valid += length > 0 ? text.substr(0, length) : "\uFFFD";
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return valid;
}

std::string Printable(std::string_view text) {
  std::string printable;
  const std::string valid = ValidUtf8(text);
  for (std::string_view rest = valid; !rest.empty();) {
    const std::string_view sequence = rest.substr(0, SequenceLength(rest));
    const uint32_t point = CodePoint(sequence);
    if (point == '\n') {
      printable += "\\n";
    } else if (point < 0x20 || point == 0x7F) {
      printable += fmt::format("\\x{:02x}", point);
    } else if (IsUnicodeControl(point)) {
      printable += fmt::format("\\u{:04x}", point);
    } else {
      printable += sequence;
    }
    rest.remove_prefix(sequence.size());
  }
  return printable;
}

std::string Quoted(std::string_view text) {
  return fmt::format("'{}{}'", Printable(text.substr(0, kLongestQuote)),
                     text.size() > kLongestQuote ? "..." : "");
}

const std::string& Nearest(std::string_view typed, std::span<const std::string> known) {
  typed = typed.substr(0, kLongestQuote);  // The distance is quadratic, and `typed` is a caller's.
  return *std::ranges::min_element(
      known, {}, [&](const std::string& name) { return EditDistance(typed, name); });
}

std::string DidYouMean(std::string_view typed, std::span<const std::string> known) {
  if (known.empty() || typed.size() > kLongestQuote) return "";
  const std::string& nearest = Nearest(typed, known);
  if (EditDistance(typed, nearest) > std::max<size_t>(2, typed.size() / 3)) return "";
  return fmt::format("Did you mean {}? ", Quoted(nearest));
}

std::string ListSome(std::span<const std::string> names) {
  std::string list;
  for (const std::string& name : names.first(std::min(names.size(), kMostListed))) {
    list += (list.empty() ? "" : ", ") + Quoted(name);
  }
  if (names.size() > kMostListed) list += fmt::format(" and {} more", names.size() - kMostListed);
  return list;
}

}  // namespace boxserve
