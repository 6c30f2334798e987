#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/error.h"

// Reading JSON that a caller sent. All of these throw Error.
namespace boxserve::http {

// Whether it starts as a JSON object does, which no image file does.
bool LooksLikeJson(std::string_view body);

// An object within the limits of request_limits.h. With `tensor_values`, the numbers in each
// inputs[].data, at any depth, go there instead, since they are far too many for those limits.
nlohmann::json ParseJsonObject(std::string_view body, std::vector<float>* tensor_values = nullptr);

// The bytes of a string in base64, in either alphabet, or of a data URL. `name` is for errors.
std::string DecodeBase64(const nlohmann::json& value, std::string_view name);

// A string, a number or a boolean, as a query would give it.
std::string ScalarText(const nlohmann::json& value, std::string_view name);

Error WrongJsonType(const nlohmann::json& value, std::string_view name, std::string_view expected);

}  // namespace boxserve::http
