#include "server/http/origin.h"

#include <algorithm>
#include <utility>

#include "core/base/text.h"
#include "server/address.h"

namespace boxserve::http {

OriginCheck::OriginCheck(const std::string& listening_host, std::vector<std::string> allowed_hosts)
    : check_host_(IsLoopback(listening_host) || !allowed_hosts.empty()),
      allowed_hosts_(std::move(allowed_hosts)) {
  for (std::string& host : allowed_hosts_) host = HostOf(host);
}

std::optional<Error> OriginCheck::Refusal(std::string_view host, std::string_view origin) const {
  const std::string name = HostOf(host);
  // An IP address cannot be rebound, and every browser sends a Host.
  const bool known = host.empty() || IsLoopback(name) || IsIpAddress(name) ||
                     std::ranges::count(allowed_hosts_, name) > 0;
  if (check_host_ && !known) {
    return Error(Code::kPermissionDenied,
                 "This server does not answer to the name {}. Use its IP address, or add the name "
                 "to --allowed-hosts.",
                 Quoted(name));
  }
  // Either scheme, since a proxy in front may end TLS.
  if (!origin.empty() && origin != fmt::format("http://{}", host) &&
      origin != fmt::format("https://{}", host)) {
    return Error(Code::kPermissionDenied,
                 "Web pages of another origin ({}) may not call this server. Call it from the "
                 "page's own back end.",
                 Quoted(origin));
  }
  return std::nullopt;
}

}  // namespace boxserve::http
