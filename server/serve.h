#pragma once

#include "server/options.h"

namespace boxserve {

// Serves until SIGTERM or SIGINT, finishes what it has accepted, and ends the process. Call it
// before any thread starts, so that all inherit its signal mask. Throws if the server cannot start.
[[noreturn]] void Serve(const ServeOptions& options);

}  // namespace boxserve
