#pragma once

#include <csignal>

namespace boxserve {

// Blocks SIGTERM, SIGINT and SIGHUP in this thread and those that it starts, so that they wait for
// sigtimedwait. Gives that set.
sigset_t BlockServerSignals();

// From now on, SIGINT ends the process at once.
void LetSigintKill();

}  // namespace boxserve
