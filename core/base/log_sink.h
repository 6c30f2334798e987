#pragma once

#include <string>

namespace boxserve::log {

// Takes each finished line, with its newline, on the thread that logged it.
using Sink = void (*)(std::string line);

// Lines go to `sink` from now on, and not straight to standard error.
void SetSink(Sink sink);

}  // namespace boxserve::log
