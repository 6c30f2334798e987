#pragma once

#include "server/http/messages.h"
#include "server/http/origin.h"

namespace boxserve::http {

// Lets pages of the allowed origins read what `handler` answers, errors included, and answers their
// browsers' preflight requests. Any other request passes through unchanged.
Handler WithCors(OriginCheck origins, Handler handler);

}  // namespace boxserve::http
