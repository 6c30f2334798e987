#pragma once

#include <optional>
#include <string_view>

#include "core/base/error.h"

namespace boxserve::fuzz {

// Serves one input, and checks the promises. Returns nothing if it is not a request at all.
std::optional<Code> AnswerTo(std::string_view input);

}  // namespace boxserve::fuzz
