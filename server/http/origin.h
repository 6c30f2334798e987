#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/error.h"

namespace boxserve::http {

// Keeps web pages from using a visitor's browser to reach this server. A page on another origin
// shows in the Origin header. A page whose own name was pointed at 127.0.0.1 (DNS rebinding) shows
// only in the Host header, which can be judged where it is known what names are right.
class OriginCheck {
 public:
  // Hosts are checked if the server listens on loopback, or if any are named. The origins are as
  // ParseOrigin gives them.
  OriginCheck(const std::string& listening_host, std::vector<std::string> allowed_hosts,
              std::vector<std::string> allowed_origins = {});

  // Whether it is another origin, whose pages may call the server all the same.
  bool Allows(std::string_view origin) const;

  // An absent header is empty.
  std::optional<Error> Refusal(std::string_view host, std::string_view origin) const;

 private:
  bool check_host_;
  std::vector<std::string> allowed_hosts_;
  std::vector<std::string> allowed_origins_;
};

// "*", or an origin as a browser writes it: in lower case, with no path and no default port. Throws
// INVALID_ARGUMENT.
std::string ParseOrigin(std::string_view text);

}  // namespace boxserve::http
