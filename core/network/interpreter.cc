#include "core/network/interpreter.h"

#include <c10/core/InferenceMode.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/jit/runtime/graph_executor.h>

#include "core/base/log.h"
#include "core/devices/classify_fault.h"

namespace boxserve {
namespace {

struct ActiveRun {
  const RunContext& context;
  std::exception_ptr thrown;  // By one of our operators. The interpreter passes on only its text.
};

// The interpreter hands an operator nothing but its arguments.
thread_local ActiveRun* active_run = nullptr;

// LibTorch would write them to standard error in a format of its own, once for each request.
class WarningsToLog : public c10::WarningHandler {
 public:
  void process(const c10::Warning& warning) override { log::Debug("LibTorch: {}", warning.msg()); }
};

}  // namespace

void Interpret(const torch::jit::Code& code, torch::jit::Stack& stack, const RunContext& context) {
  static WarningsToLog warnings;
  const c10::WarningUtils::WarningHandlerGuard quiet(&warnings);
  const torch::jit::GraphOptimizerEnabledGuard plain_executor(false);  // For calls left uninlined.

  ActiveRun run = {context};
  active_run = &run;
  const auto leave = c10::make_scope_exit([] { active_run = nullptr; });
  try {
    torch::jit::InterpreterState(code).run(stack);
  } catch (const std::exception& error) {
    if (run.thrown) std::rethrow_exception(run.thrown);
    throw FaultError(ClassifyFault(error));
  }
}

void InRunContext(c10::function_ref<void(const RunContext&)> body) {
  if (active_run == nullptr) return body({});
  try {
    body(active_run->context);
  } catch (...) {
    active_run->thrown = std::current_exception();
    throw;
  }
}

}  // namespace boxserve
