#pragma once

#include <fmt/format.h>

#include <chrono>
#include <exception>
#include <string>
#include <string_view>
#include <utility>

namespace boxserve {

// The canonical status codes that boxserve gives, with gRPC's numbers.
enum class Code {
  kOk = 0,
  kCancelled = 1,
  kInvalidArgument = 3,
  kDeadlineExceeded = 4,
  kNotFound = 5,
  kPermissionDenied = 7,
  kResourceExhausted = 8,
  kFailedPrecondition = 9,
  kUnimplemented = 12,
  kInternal = 13,
  kUnavailable = 14,
  kUnauthenticated = 16,
};

// "INVALID_ARGUMENT" and so on.
std::string_view Name(Code code);

// A failure that a user will read: the message names the cause and the way out.
class Error : public std::exception {
 public:
  template <typename... Args>
  Error(Code code, fmt::format_string<Args...> format, Args&&... args)
      : message_(fmt::format(format, std::forward<Args>(args)...)), code_(code) {}

  const char* what() const noexcept override { return message_.c_str(); }
  Code code() const { return code_; }

  // Positive only for overload, where the same request may succeed later.
  std::chrono::milliseconds retry_after() const { return retry_after_; }
  Error WithRetryAfter(std::chrono::milliseconds delay) && {
    retry_after_ = delay;
    return std::move(*this);
  }

 private:
  // Copies cross threads. Those of a std::runtime_error share their text, under a count that
  // ThreadSanitizer cannot see.
  std::string message_;
  Code code_;
  std::chrono::milliseconds retry_after_{0};
};

}  // namespace boxserve
