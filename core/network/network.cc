#include "core/network/network.h"

#include <c10/core/InferenceMode.h>
#include <torch/csrc/jit/api/module.h>
#include <torch/csrc/jit/python/update_graph_executor_opt.h>
#include <torch/csrc/jit/runtime/interpreter.h>

#include <mutex>

#include "core/base/log.h"
#include "core/network/graph_rewrites.h"

namespace boxserve {
namespace {

namespace jit = torch::jit;

// LibTorch would write them to standard error in a format of its own, once for each request.
class WarningsToLog : public c10::WarningHandler {
 public:
  void process(const c10::Warning& warning) override { log::Debug("LibTorch: {}", warning.msg()); }
};

}  // namespace

struct Network::State {
  // Scripted models assign to their attributes as they run, so each concurrent call has an object
  // of its own. On one device the copies share their tensors.
  jit::Module Borrow() {
    const std::scoped_lock lock(mutex);
    if (idle.empty()) return module.deepcopy(device);
    jit::Module instance = std::move(idle.back());
    idle.pop_back();
    return instance;
  }

  void Return(jit::Module instance) {
    const std::scoped_lock lock(mutex);
    idle.push_back(std::move(instance));
  }

  jit::Module module;
  GraphPtr graph;
  c10::Device device;
  c10::FunctionSchema schema;
  jit::Code code;
  std::mutex mutex;
  std::vector<jit::Module> idle;
};

Network::Network(const jit::Module& module, GraphPtr graph, const c10::Device& device) {
  jit::Code code(graph, "forward");
  state_ =
      std::make_unique<State>(module, std::move(graph), device,
                              module.get_method("forward").function().getSchema(), std::move(code));
}

Network::~Network() = default;

std::shared_ptr<const Network> Network::Rewritten(const Rewrite& rewrite) const {
  return Rewritten(rewrite, state_->device);
}

std::shared_ptr<const Network> Network::Rewritten(const Rewrite& rewrite,
                                                  const c10::Device& device) const {
  const c10::InferenceMode no_gradients;
  GraphPtr graph = state_->graph->copy();
  rewrite(graph);
  if (device != state_->device) MoveConstants(graph, device);
  return std::make_shared<const Network>(state_->module, std::move(graph), device);
}

c10::IValue Network::Forward(std::vector<c10::IValue> arguments) const {
  static WarningsToLog warnings;
  const c10::WarningUtils::WarningHandlerGuard quiet(&warnings);
  const c10::InferenceMode no_gradients;
  const jit::GraphOptimizerEnabledGuard plain_executor(false);  // For calls left uninlined.

  jit::Module instance = state_->Borrow();
  arguments.insert(arguments.begin(), instance._ivalue());
  state_->schema.checkAndNormalizeInputs(arguments);
  jit::InterpreterState(state_->code).run(arguments);
  state_->Return(std::move(instance));
  return std::move(arguments.front());
}

}  // namespace boxserve
