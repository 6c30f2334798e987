#pragma once

#include <charconv>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// Small helpers for reading text. None depends on the locale.
namespace boxserve {

// `text` without the spaces, tabs and line ends around it.
std::string_view Trim(std::string_view text);

// Changes only ASCII letters.
std::string Lowercase(std::string_view text);

// The parts between separators, empty ones included.
std::vector<std::string_view> Split(std::string_view text, char separator);

// The decimal number that is the whole of `text`, if there is one and T can hold it.
template <typename T>
std::optional<T> ParseNumber(std::string_view text) {
  T number{};
  const auto [stop, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc() || stop != text.end()) return std::nullopt;
  return number;
}

}  // namespace boxserve
