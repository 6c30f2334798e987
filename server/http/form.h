#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace boxserve::http {

struct FormPart {
  std::string name;
  bool is_file = false;
  std::string_view content;  // Within the body.
};

// The parts of a multipart/form-data body (RFC 7578), with no copy of their contents. Throws
// INVALID_ARGUMENT if it is malformed, and RESOURCE_EXHAUSTED if it has too many.
std::vector<FormPart> SplitForm(std::string_view content_type, std::string_view body);

}  // namespace boxserve::http
