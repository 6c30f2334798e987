#pragma once

#include <exception>

#include "core/base/fault.h"

namespace boxserve {

// Tells what an exception means. Our own have types. LibTorch's are told by their text, since its
// interpreter rethrows them all as plain runtime errors, behind a traceback.
Fault ClassifyFault(const std::exception& error);

}  // namespace boxserve
