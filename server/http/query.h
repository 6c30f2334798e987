#pragma once

#include <map>
#include <string>

#include "core/api/request.h"

namespace boxserve::http {

// A request's options as text, by name. A query, a form and JSON all come down to this.
using Parameters = std::multimap<std::string, std::string>;

// The request that they describe. Its image has no bytes yet. Throws INVALID_ARGUMENT for a
// parameter that is unknown, repeated or malformed.
boxserve::Request ParseQuery(const Parameters& query);

}  // namespace boxserve::http
