#include "server/http/router.h"

#include "core/base/text.h"
#include "server/http/replies.h"

namespace boxserve::http {
namespace {

bool Matches(std::string_view pattern, std::string_view path) {
  if (!pattern.ends_with('*')) return path == pattern;
  return path.starts_with(pattern.substr(0, pattern.size() - 1));
}

}  // namespace

Handler MakeRouter(std::vector<Route> routes, Handler otherwise) {
  return [routes = std::move(routes), otherwise = std::move(otherwise)](const Request& request) {
    try {
      std::string allowed;
      for (const Route& route : routes) {
        if (!Matches(route.path, request.path)) continue;
        if (route.method == request.method) return route.handler(request);
        allowed += fmt::format("{}{}", allowed.empty() ? "" : ", ", route.method);
      }
      return allowed.empty() ? otherwise(request) : WrongMethod(request, allowed);
    } catch (const Error& error) {
      return Failure(error);
    } catch (const std::exception& error) {
      return Failure(Error(Code::kInternal, "{}", error.what()));
    }
  };
}

Response WrongMethod(const Request& request, std::string_view allowed) {
  Response response = Failure(Error(Code::kUnimplemented, "{} takes {}, not {}.",
                                    Quoted(request.path), allowed, request.method));
  response.status = 405;
  response.headers["Allow"] = allowed;
  return response;
}

}  // namespace boxserve::http
