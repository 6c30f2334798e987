#include "server/http/form.h"

#include <cstring>
#include <optional>

#include "core/base/error.h"
#include "core/base/strings.h"
#include "server/request_limits.h"

namespace boxserve::http {
namespace {

constexpr std::string_view kLineEnd = "\r\n";
constexpr size_t kLongestPartHead = 8 << 10;

Error MalformedForm(std::string_view problem) {
  return Error(Code::kInvalidArgument,
               "The body is not a valid multipart form: {}. Let the client write the form and its "
               "Content-Type, as `curl -F image=@FILE` does.",
               problem);
}

// The value of `key` in a header such as `form-data; name="image"; filename="a;b.jpg"`.
std::optional<std::string_view> HeaderAttribute(std::string_view header, std::string_view key) {
  bool quoted = false;
  size_t start = 0;
  for (size_t at = 0; at <= header.size(); ++at) {
    if (at < header.size() && header[at] == '"') quoted = !quoted;
    if (at < header.size() && (quoted || header[at] != ';')) continue;
    const std::string_view attribute = header.substr(start, at - start);
    start = at + 1;
    const size_t equals = attribute.find('=');
    if (equals == std::string_view::npos) continue;
    if (Lowercase(Trim(attribute.substr(0, equals))) != key) continue;
    const std::string_view value = Trim(attribute.substr(equals + 1));
    return value.size() >= 2 && value.starts_with('"') ? value.substr(1, value.size() - 2) : value;
  }
  return std::nullopt;
}

// `text` starts with the end of its boundary's line.
FormPart ReadFormPart(std::string_view text) {
  const size_t head_end = text.substr(0, kLongestPartHead).find("\r\n\r\n");
  if (head_end == std::string_view::npos) throw MalformedForm("a part's headers do not end");
  for (const std::string_view header : Split(text.substr(0, head_end), '\n')) {
    if (!Lowercase(header).starts_with("content-disposition:")) continue;
    const std::optional name = HeaderAttribute(header, "name");
    if (!name) break;
    return {std::string(*name), HeaderAttribute(header, "filename").has_value(),
            text.substr(head_end + 2 * kLineEnd.size())};
  }
  throw MalformedForm("a part has no name");
}

// Unlike string_view::find, memmem takes linear time whatever the bytes are.
size_t FindDelimiter(std::string_view text, std::string_view delimiter) {
  const void* found = memmem(text.data(), text.size(), delimiter.data(), delimiter.size());
  if (found == nullptr) throw MalformedForm("a boundary is missing");
  return static_cast<const char*>(found) - text.data();
}

}  // namespace

std::vector<FormPart> SplitForm(std::string_view content_type, std::string_view body) {
  const std::string_view boundary = HeaderAttribute(content_type, "boundary").value_or("");
  if (boundary.empty()) throw MalformedForm("its Content-Type names no boundary");
  const std::string delimiter = fmt::format("{}--{}", kLineEnd, boundary);
  const std::string_view first = std::string_view(delimiter).substr(kLineEnd.size());

  std::vector<FormPart> parts;
  body.remove_prefix(FindDelimiter(body, first) + first.size());
  while (!body.starts_with("--")) {
    if (parts.size() == kMostFields) throw TooManyFields();
    const size_t end = FindDelimiter(body, delimiter);
    parts.push_back(ReadFormPart(body.substr(0, end)));
    body.remove_prefix(end + delimiter.size());
  }
  return parts;
}

}  // namespace boxserve::http
