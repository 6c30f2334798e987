#include "server/address.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <memory>
#include <system_error>

#include "core/base/text.h"
#include "server/units.h"

namespace boxserve {
namespace {

// 0, or the errno of a trial bind.
int TryToBind(const addrinfo& target) {
  const int descriptor = socket(target.ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (descriptor < 0) return errno;
  const int on = 1;
  setsockopt(descriptor, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  const int error = bind(descriptor, target.ai_addr, target.ai_addrlen) == 0 ? 0 : errno;
  close(descriptor);
  return error;
}

using AddressList = std::unique_ptr<addrinfo, void (*)(addrinfo*)>;

AddressList LookUp(const Address& address, std::string_view flag) {
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  const std::string port = std::to_string(address.port);
  const int error = getaddrinfo(address.host.c_str(), port.c_str(), &hints, &found);
  if (error != 0) throw CannotListen(address, flag, gai_strerror(error));
  return {found, freeaddrinfo};
}

}  // namespace

std::string Address::ToString() const {
  const bool ipv6 = host.find(':') != std::string::npos;
  return ipv6 ? fmt::format("[{}]:{}", host, port) : fmt::format("{}:{}", host, port);
}

Address ParseAddress(std::string_view text) {
  const size_t colon = text.rfind(':');
  const std::string_view host = text.substr(0, colon);
  const bool bracketed = host.size() > 2 && host.starts_with('[') && host.ends_with(']');
  const bool plain = !host.empty() && host.find_first_of(":/[] ") == std::string_view::npos;
  if (colon == std::string_view::npos || !(bracketed || plain)) {
    throw Error(Code::kInvalidArgument,
                "expected HOST:PORT, such as 127.0.0.1:50051, 0.0.0.0:50051 or [::1]:50051, but "
                "got {}.",
                Quoted(text));
  }
  return {HostOf(host), ParseInteger(text.substr(colon + 1), 0, 65535)};
}

std::string HostOf(std::string_view authority) {
  std::string host(authority.starts_with('[') ? authority.substr(1, authority.find(']') - 1)
                                              : authority.substr(0, authority.find(':')));
  for (char& letter : host) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  }
  return host;
}

bool IsIpAddress(const std::string& host) {
  in6_addr parsed{};
  return inet_pton(AF_INET, host.c_str(), &parsed) == 1 ||
         inet_pton(AF_INET6, host.c_str(), &parsed) == 1;
}

bool IsLoopback(const std::string& host) {
  return host == "localhost" || host.ends_with(".localhost") || host == "::1" ||
         (IsIpAddress(host) && (host.starts_with("127.") || host.starts_with("::ffff:127.")));
}

Address ResolveForListening(const Address& address, std::string_view flag) {
  const AddressList found = LookUp(address, flag);
  // Every client tries a name's IPv4 address; not all try its IPv6 one.
  const addrinfo* chosen = found.get();
  while (chosen->ai_family != AF_INET && chosen->ai_next != nullptr) chosen = chosen->ai_next;
  if (const int error = TryToBind(*chosen)) {
    throw CannotListen(address, flag, std::generic_category().message(error));
  }
  std::array<char, NI_MAXHOST> host{};
  if (const int error = getnameinfo(chosen->ai_addr, chosen->ai_addrlen, host.data(), host.size(),
                                    nullptr, 0, NI_NUMERICHOST)) {
    throw CannotListen(address, flag, gai_strerror(error));
  }
  return {host.data(), address.port};
}

SocketAddress ToSocketAddress(const Address& numeric, std::string_view flag) {
  const AddressList found = LookUp(numeric, flag);
  SocketAddress address{.size = found->ai_addrlen};
  std::memcpy(address.get(), found->ai_addr, found->ai_addrlen);
  return address;
}

Error CannotListen(const Address& address, std::string_view flag, std::string_view reason) {
  return Error(Code::kUnavailable, "Cannot listen on {}: {}. Choose another address with {}.",
               Printable(address.ToString()), reason, flag);
}

}  // namespace boxserve
