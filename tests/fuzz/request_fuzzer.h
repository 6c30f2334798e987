#pragma once

#include <string_view>

#include "core/base/error.h"

namespace boxserve::fuzz {

// Serves one input, and checks the promises.
Code AnswerTo(std::string_view input);

}  // namespace boxserve::fuzz
