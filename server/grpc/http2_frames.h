#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "core/base/error.h"

// The little of HTTP/2's framing (RFC 9113) that holding an upload back takes.
namespace boxserve::http2 {

inline constexpr size_t kPrefaceBytes = 24;
inline constexpr size_t kFrameHeaderBytes = 9;

enum class FrameType : uint8_t {
  kData = 0,
  kHeaders = 1,
  kResetStream = 3,
  kWindowUpdate = 8,
  kContinuation = 9,
};

inline constexpr uint8_t kEndStream = 1;
inline constexpr uint8_t kEndHeaders = 4;

enum class ResetCode : uint32_t { kNoError = 0, kCancel = 8 };

struct FrameHeader {
  size_t length = 0;
  FrameType type = FrameType::kData;
  uint8_t flags = 0;
  uint32_t stream = 0;
};

uint32_t ReadBigEndian(std::string_view bytes);  // Up to four of them.
FrameHeader ReadFrameHeader(std::string_view bytes);

std::string WindowUpdate(uint32_t stream, uint32_t increment);
std::string ResetStream(uint32_t stream, ResetCode code);

// Ends a gRPC call with `error`. `first` says that the client has had no headers on it yet.
std::string Trailers(uint32_t stream, const Error& error, bool first);

}  // namespace boxserve::http2
