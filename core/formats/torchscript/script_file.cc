#include "core/formats/torchscript/script_file.h"

#include <fmt/ranges.h>
#include <torch/csrc/jit/api/module.h>
#include <torch/csrc/jit/passes/constant_propagation.h>
#include <torch/csrc/jit/passes/freeze_module.h>
#include <torch/csrc/jit/passes/frozen_graph_optimizations.h>
#include <torch/csrc/jit/passes/inliner.h>
#include <torch/csrc/jit/serialization/import.h>

#include "core/base/error.h"
#include "core/base/text.h"
#include "core/devices/classify_fault.h"
#include "core/formats/torchscript/archive.h"
#include "core/formats/torchscript/script_facts.h"
#include "core/network/graph_nodes.h"
#include "core/network/rewrites.h"

namespace boxserve {
namespace {

namespace fs = std::filesystem;
namespace jit = torch::jit;

[[noreturn]] void ExplainLoadFailure(const fs::path& file, const std::exception& error) {
  std::vector<std::string> missing;
  for (const std::string& name : CustomOperatorsIn(file)) {
    if (jit::getAllOperatorsFor(c10::Symbol::fromQualString(name)).empty()) missing.push_back(name);
  }
  if (!missing.empty()) {
    throw Error(Code::kFailedPrecondition,
                "{} calls operators that boxserve does not carry: {}. Export the model without "
                "them; docs/kernels.md lists those that it has.",
                Quoted(file.filename().native()), fmt::join(missing, ", "));
  }
  throw Error(Code::kFailedPrecondition, "LibTorch cannot load {}: {}. Export or copy it again.",
              Quoted(file.filename().native()), ClassifyFault(error).reason);
}

// Returns whether any weight was in half precision. The file's metadata may not say.
bool WidenWeights(const jit::Module& module) {
  bool widened = false;
  const auto widen = [&](const at::Tensor& tensor) {
    if (tensor.scalar_type() != at::kHalf && tensor.scalar_type() != at::kBFloat16) return;
    tensor.set_data(tensor.detach().to(at::kFloat));
    widened = true;
  };
  for (const c10::IValue& attribute : module.attributes()) {
    if (attribute.isTensor()) widen(attribute.toTensor());
    if (attribute.isTensorList()) std::ranges::for_each(attribute.toTensorVector(), widen);
  }
  return widened;
}

// The object that holds the attribute at `path`, and the attribute's name in it.
std::optional<std::pair<jit::Object, std::string>> Locate(jit::Object object,
                                                          std::string_view path) {
  const size_t dot = path.find('.');
  std::string name(path.substr(0, dot));
  if (!object.type()->hasAttribute(name)) return std::nullopt;
  if (dot == std::string_view::npos) return std::pair(std::move(object), std::move(name));
  const c10::IValue inner = object.attr(name);
  return inner.isObject() ? Locate(inner.toObject(), path.substr(dot + 1)) : std::nullopt;
}

class ScriptFile final : public Source {
 public:
  ScriptFile(const fs::path& file, std::stop_token stop) : context_{.stop = std::move(stop)} {
    RequireIntactTorchScript(file);
    const c10::AutoGradMode no_gradients(false);
    jit::ExtraFilesMap extras = {{"config.txt", ""}, {"boxserve.json", ""}};
    try {
      module_ = jit::load(file.native(), c10::kCPU, extras, /*load_debug_files=*/false);
      module_.eval();
      graph_ = module_.get_method("forward").graph();
      // Inlining first brings every method's constants into this one graph. It needs the optimiser,
      // which is off only while a network runs.
      jit::Inline(*graph_);
      jit::ConstantPropagationImmutableTypes(graph_);
    } catch (const std::exception& error) {
      ExplainLoadFailure(file, error);
    }
    if (DependsOnChanceOrBatch(graph_)) {
      throw Error(Code::kFailedPrecondition,
                  "{} was traced in training mode or draws random numbers, so its boxes would "
                  "depend on chance or on other images. Call model.eval(), and export it again.",
                  Quoted(file.filename().native()));
    }
    metadata = ParseMetadata(extras["config.txt"], extras["boxserve.json"]);
    signature = ReadSignature(module_);
    facts = ReadFacts(module_, graph_);

    const bool half_weights = WidenWeights(module_);
    const BakedIn baked = RetargetToCpuFp32(graph_);
    if (baked.gpu) notes.emplace_back("A GPU was baked into the file, and is rewritten.");
    if (baked.half || half_weights) {
      notes.emplace_back("Half precision was baked into the file, and is widened to fp32.");
    }
    CopyWrittenConstants(graph_);
    if (facts.calls_nms || facts.calls_top_k) TapDenseOutputs(graph_);
  }

  std::optional<double> Attribute(std::string_view path) const override {
    const auto place = Locate(module_, path);
    if (!place) return std::nullopt;
    c10::IValue value = place->first.attr(place->second);
    if (value.isTensor() && value.toTensor().dim() > 0) return value.toTensor().size(0);
    if (value.isTuple() && value.toTupleRef().size() > 0) {
      value = c10::IValue(value.toTupleRef().elements().asArrayRef().back());
    }
    return value.isScalar() ? std::optional(value.toScalar().toDouble()) : std::nullopt;
  }

  void SetAttribute(std::string_view path, double value) override {
    auto [object, name] = Locate(module_, path).value();
    const c10::IValue old = object.attr(name);
    c10::IValue replacement = old.isDouble() ? c10::IValue(value) : static_cast<int64_t>(value);
    if (old.isTuple()) {
      replacement = c10::ivalue::Tuple::create(std::vector(old.toTupleRef().size(), replacement));
    }
    object.setattr(name, replacement);
    untouched_.reset();
  }

  c10::IValue Try(std::vector<c10::IValue> arguments) const override {
    return Untouched()->Forward(std::move(arguments), context_);
  }

  c10::IValue Prime(std::vector<c10::IValue> arguments) override {
    c10::IValue output = Untouched()->ForwardKeepingState(std::move(arguments), context_, module_);
    untouched_.reset();
    return output;
  }

  std::shared_ptr<const Network> Untouched() const override {
    if (!untouched_) untouched_ = std::make_shared<const Network>(module_, graph_, c10::kCPU);
    return untouched_;
  }

  std::shared_ptr<const Network> Frozen() const override {
    const c10::AutoGradMode no_gradients(false);
    // A file that was frozen before it was saved has no `training` left, and cannot be frozen
    // again.
    if (!module_.hasattr("training")) {
      return Untouched()->Rewritten([](GraphPtr& graph) { jit::OptimizeFrozenGraph(graph); });
    }
    const jit::Module frozen = jit::freeze_module(module_);
    const GraphPtr method = frozen.get_method("forward").graph();
    GraphPtr graph = method->copy();
    jit::OptimizeFrozenGraph(graph);
    // The module's own graph never runs, and would keep a second copy of every rewritten weight.
    for (jit::Node* node : AllNodes(method->block())) {
      if (IsTensorConstant(node)) node->t_(c10::attr::value, at::Tensor());
    }
    return std::make_shared<const Network>(frozen, std::move(graph), c10::kCPU);
  }

 private:
  const RunContext context_;
  jit::Module module_;
  GraphPtr graph_;
  mutable std::shared_ptr<const Network> untouched_;  // Of the module as it is now.
};

}  // namespace

std::unique_ptr<Source> OpenScriptFile(const fs::path& file, std::stop_token stop) {
  return std::make_unique<ScriptFile>(file, std::move(stop));
}

}  // namespace boxserve
