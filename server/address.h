#pragma once

#include <sys/socket.h>

#include <string>
#include <string_view>

#include "core/base/error.h"

namespace boxserve {

struct Address {
  std::string host;  // An IPv6 address is held without its brackets.
  int port = 0;

  std::string ToString() const;
};

// "HOST:PORT" or "[IPV6]:PORT". Throws INVALID_ARGUMENT.
Address ParseAddress(std::string_view text);

// The host of "HOST", "HOST:PORT" or "[IPV6]:PORT", in lower case.
std::string HostOf(std::string_view authority);

bool IsIpAddress(const std::string& host);
bool IsLoopback(const std::string& host);

// The host as one numeric address, which this process can listen on. gRPC takes a name to mean
// all its addresses and is content with any, so two servers could share "localhost:50051".
// Throws UNAVAILABLE with the system's reason, which gRPC does not pass on.
Address ResolveForListening(const Address& address, std::string_view flag);

struct SocketAddress {
  sockaddr_storage storage{};
  socklen_t size = 0;

  sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage); }
};

// For what ResolveForListening gave.
SocketAddress ToSocketAddress(const Address& numeric, std::string_view flag);

Error CannotListen(const Address& address, std::string_view flag, std::string_view reason);

}  // namespace boxserve
