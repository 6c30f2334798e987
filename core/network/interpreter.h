#pragma once

#include <c10/util/FunctionRef.h>
#include <torch/csrc/jit/runtime/interpreter.h>

#include "core/network/run_context.h"

// The edge between our code and LibTorch's interpreter. Private to this folder.
namespace boxserve {

// Runs `code` on `stack`. Throws what one of our operators threw, or else FaultError.
void Interpret(const torch::jit::Code& code, torch::jit::Stack& stack, const RunContext& context);

// Runs the body of one of our operators with the context of the run that called it, or with an
// empty one if Python did.
void InRunContext(c10::function_ref<void(const RunContext&)> body);

}  // namespace boxserve
