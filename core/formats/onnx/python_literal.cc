#include "core/formats/onnx/python_literal.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <charconv>

namespace boxserve::onnx {
namespace {

std::string_view Consume(std::string_view& text, size_t count) {
  const std::string_view start = text.substr(0, count);
  text.remove_prefix(start.size());
  return start;
}

// `text` starts after the backslash.
std::string ConsumeEscape(std::string_view& text) {
  const std::string_view letter = Consume(text, 1);
  if (letter == "'") return "'";
  if (letter == "x") return fmt::format("\\u00{}", Consume(text, 2));
  if (letter != "U") return fmt::format("\\{}", letter);
  const std::string_view digits = Consume(text, 8);
  uint32_t code = 0;
  std::from_chars(digits.begin(), digits.end(), code, 16);
  code -= 0x10000;
  return fmt::format("\\u{:04x}\\u{:04x}", 0xD800 + (code >> 10), 0xDC00 + (code & 0x3FF));
}

// `text` starts after the opening quote.
std::string ConsumeString(std::string_view& text, char quote) {
  std::string json = "\"";
  while (!text.empty()) {
    const char next = Consume(text, 1)[0];
    if (next == quote) return json + '"';
    if (next == '"') json += '\\';
    json += next == '\\' ? ConsumeEscape(text) : std::string(1, next);
  }
  return json;
}

std::string ConsumeWord(std::string_view& text) {
  const auto end = std::ranges::find_if_not(text, [](unsigned char c) { return std::isalnum(c); });
  std::string word(Consume(text, end - text.begin()));
  if (text.starts_with(':')) return '"' + word + '"';
  if (word == "True") return "true";
  if (word == "False") return "false";
  return word == "None" ? "null" : word;
}

}  // namespace

std::string PythonLiteralToJson(std::string_view literal) {
  constexpr int kDeepest = 8;  // Copying or printing JSON takes a stack frame for each level.
  std::string json;
  for (int depth = 0; !literal.empty() && depth <= kDeepest;) {
    if (std::isalnum(static_cast<unsigned char>(literal[0])) != 0) {
      json += ConsumeWord(literal);
      continue;
    }
    char next = Consume(literal, 1)[0];
    if (next == '(') next = '[';
    if (next == ')') next = ']';
    if (next == '[' || next == '{') ++depth;
    if (next == ']' || next == '}') --depth;
    json += next == '\'' || next == '"' ? ConsumeString(literal, next) : std::string(1, next);
  }
  return json;
}

}  // namespace boxserve::onnx
