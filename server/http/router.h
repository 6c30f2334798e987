#pragma once

#include <string_view>
#include <vector>

#include "server/http/messages.h"

namespace boxserve::http {

struct Route {
  std::string_view method;
  std::string_view path;  // A final '*' stands for any rest, even an empty one.
  Handler handler;
};

// Gives a request to the first route with its path and method. A known path with another method
// gets 405, and an unknown one goes to `otherwise`. Whatever is thrown becomes a reply.
Handler MakeRouter(std::vector<Route> routes, Handler otherwise);

Response WrongMethod(const Request& request, std::string_view allowed);

}  // namespace boxserve::http
