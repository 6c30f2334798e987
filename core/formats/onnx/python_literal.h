#pragma once

#include <string>
#include <string_view>

namespace boxserve::onnx {

// Respells what Python's repr writes for lists, tuples, dictionaries, strings and numbers as JSON.
// Anything else comes out as text that is not JSON. JSON itself passes unchanged.
std::string PythonLiteralToJson(std::string_view literal);

}  // namespace boxserve::onnx
