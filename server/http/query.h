#pragma once

#include <map>
#include <string>

#include "core/api/request.h"

namespace boxserve::http {

// The request that a query string describes. Its image has no bytes yet. Throws INVALID_ARGUMENT
// for a parameter that is unknown, repeated or malformed.
boxserve::Request ParseQuery(const std::multimap<std::string, std::string>& query);

}  // namespace boxserve::http
