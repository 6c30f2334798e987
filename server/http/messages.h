#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>

// A request and its response, as routes see them.
namespace boxserve::http {

inline constexpr size_t kLongestTarget = 8 << 10;  // The path with the query.
inline constexpr size_t kLongestHead = 64 << 10;   // The request line with all headers.

enum class BodyEnd { kComplete, kBrokenOff, kTooSlow };

struct Request {
  std::string_view method;  // HEAD arrives as GET.
  std::string_view path;    // Percent-decoded, as is the query.
  const std::multimap<std::string, std::string>& query;
  uint64_t content_length = 0;  // 0 if it is not stated.
  std::string_view content_type;

  std::function<std::string(const char* name)> header;  // Empty if it is absent.
  // Hands over the body of a POST piece by piece. A body that is not asked for is discarded.
  std::function<BodyEnd(const std::function<void(std::string_view)>&)> read_body;
  std::function<void()> stop_reading;  // Breaks the body off. Any thread may call it.
  std::function<bool()> client_has_gone;
};

struct Response {
  int status = 200;
  std::string content_type;
  std::string body;
  std::map<std::string, std::string> headers;
  std::string error;  // A failure's message, for a protocol that has a form of its own for those.
};

// Runs on the connection's own thread, so it may block.
using Handler = std::function<Response(const Request&)>;

}  // namespace boxserve::http
