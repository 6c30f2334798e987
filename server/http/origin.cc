#include "server/http/origin.h"

#include <algorithm>
#include <utility>

#include "core/base/strings.h"
#include "core/base/text.h"
#include "server/address.h"

namespace boxserve::http {

OriginCheck::OriginCheck(const std::string& listening_host, std::vector<std::string> allowed_hosts,
                         std::vector<std::string> allowed_origins)
    : check_host_(IsLoopback(listening_host) || !allowed_hosts.empty()),
      allowed_hosts_(std::move(allowed_hosts)),
      allowed_origins_(std::move(allowed_origins)) {
  for (std::string& host : allowed_hosts_) host = HostOf(host);
}

bool OriginCheck::Allows(std::string_view origin) const {
  const auto matches = [&](const std::string& allowed) {
    return allowed == "*" || allowed == origin;
  };
  return !origin.empty() && std::ranges::any_of(allowed_origins_, matches);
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
  if (!origin.empty() && !Allows(origin) && origin != fmt::format("http://{}", host) &&
      origin != fmt::format("https://{}", host)) {
    return Error(Code::kPermissionDenied,
                 "Web pages of another origin ({}) may not call this server. Add it to "
                 "--allowed-origins, or call the server from the page's own back end.",
                 Quoted(origin));
  }
  return std::nullopt;
}

std::string ParseOrigin(std::string_view text) {
  std::string origin = Lowercase(Trim(text));
  if (origin == "*") return origin;
  if (origin.ends_with('/')) origin.pop_back();
  const size_t separator = origin.find("://");
  const size_t host = separator + 3;
  if (separator == 0 || separator == std::string::npos || host == origin.size() ||
      origin.find_first_of("/?#*@ ", host) != std::string::npos) {
    throw Error(Code::kInvalidArgument,
                "expected * or SCHEME://HOST[:PORT] with no path, such as https://app.example or "
                "http://localhost:3000, but got {}.",
                Quoted(text));
  }
  const bool default_port = (origin.starts_with("http:") && origin.ends_with(":80")) ||
                            (origin.starts_with("https:") && origin.ends_with(":443"));
  if (default_port) origin.resize(origin.rfind(':'));
  return origin;
}

}  // namespace boxserve::http
