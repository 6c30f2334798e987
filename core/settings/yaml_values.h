#pragma once

#include <yaml-cpp/yaml.h>

#include <string>
#include <string_view>
#include <type_traits>

#include "core/base/error.h"
#include "core/base/strings.h"

// Strict readers of YAML. All throw FAILED_PRECONDITION, with a text that the caller puts after the
// file's name.
namespace boxserve {

// The one document in `text`, or a null node if it is empty.
YAML::Node ParseYaml(const std::string& text);

// A key as we spell it, however it was typed: `Max-Det` is `max_det`.
std::string KeyName(const YAML::Node& key);

[[noreturn]] void Expected(std::string_view what, const YAML::Node& value);

// In lower case.
std::string Word(const YAML::Node& value);

// Not yaml-cpp's conversion, which reads a leading zero as octal.
template <typename T>
T Number(const YAML::Node& value, T lowest, T highest) {
  const auto number = ParseNumber<T>(value.IsScalar() ? Trim(value.Scalar()) : "");
  if (number && *number >= lowest && *number <= highest) return *number;
  const char* kind = std::is_integral_v<T> ? "whole number" : "number";
  Expected(fmt::format("a {} from {} to {}", kind, lowest, highest), value);
}

}  // namespace boxserve
