#include "server/grpc/http2_frames.h"

namespace boxserve::http2 {
namespace {

std::string BigEndian(size_t value, int byte_count) {
  std::string bytes;
  while (--byte_count >= 0) bytes += static_cast<char>(value >> (8 * byte_count));
  return bytes;
}

std::string Frame(FrameType type, uint8_t flags, uint32_t stream, const std::string& payload) {
  return BigEndian(payload.size(), 3) + static_cast<char>(type) + static_cast<char>(flags) +
         BigEndian(stream, 4) + payload;
}

// A length of seven bits, continued in further bytes if it needs them (RFC 7541, section 5).
std::string StringLiteral(std::string_view text) {
  constexpr size_t kSevenBits = 127;
  std::string bytes;
  size_t length = text.size();
  if (length >= kSevenBits) {
    bytes += static_cast<char>(kSevenBits);
    for (length -= kSevenBits; length > kSevenBits; length >>= 7) {
      bytes += static_cast<char>(0x80 | (length & kSevenBits));
    }
  }
  return (bytes + static_cast<char>(length)).append(text);
}

// "Without indexing", which leaves alone the table that gRPC's encoder shares with the client.
std::string HeaderField(std::string_view name, std::string_view value) {
  return '\0' + StringLiteral(name) + StringLiteral(value);
}

}  // namespace

uint32_t ReadBigEndian(std::string_view bytes) {
  uint32_t value = 0;
  for (const char byte : bytes) value = value << 8 | static_cast<uint8_t>(byte);
  return value;
}

FrameHeader ReadFrameHeader(std::string_view bytes) {
  return {.length = ReadBigEndian(bytes.substr(0, 3)),
          .type = static_cast<FrameType>(bytes[3]),
          .flags = static_cast<uint8_t>(bytes[4]),
          .stream = ReadBigEndian(bytes.substr(5, 4)) & INT32_MAX};
}

std::string WindowUpdate(uint32_t stream, uint32_t increment) {
  return Frame(FrameType::kWindowUpdate, 0, stream, BigEndian(increment, 4));
}

std::string ResetStream(uint32_t stream, ResetCode code) {
  return Frame(FrameType::kResetStream, 0, stream, BigEndian(static_cast<uint32_t>(code), 4));
}

std::string Trailers(uint32_t stream, const Error& error, bool first) {
  std::string fields;
  if (first) {
    fields = HeaderField(":status", "200") + HeaderField("content-type", "application/grpc");
  }
  fields += HeaderField("grpc-status", std::to_string(static_cast<int>(error.code())));
  fields += HeaderField("grpc-message", error.what());
  if (error.retry_after().count() > 0) {
    fields += HeaderField("grpc-retry-pushback-ms", std::to_string(error.retry_after().count()));
  }
  return Frame(FrameType::kHeaders, kEndStream | kEndHeaders, stream, fields);
}

}  // namespace boxserve::http2
