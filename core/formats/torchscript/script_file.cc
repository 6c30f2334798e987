#include "core/formats/torchscript/script_file.h"

#include <fmt/ranges.h>
#include <torch/csrc/jit/api/module.h>
#include <torch/csrc/jit/ir/constants.h>
#include <torch/csrc/jit/passes/constant_propagation.h>
#include <torch/csrc/jit/passes/freeze_module.h>
#include <torch/csrc/jit/passes/frozen_graph_optimizations.h>
#include <torch/csrc/jit/passes/inliner.h>
#include <torch/csrc/jit/serialization/import.h>

#include <ranges>

#include "core/base/error.h"
#include "core/base/text.h"
#include "core/devices/fault.h"
#include "core/formats/torchscript/archive.h"
#include "core/network/graph_nodes.h"
#include "core/network/graph_rewrites.h"

namespace boxserve {
namespace {

namespace fs = std::filesystem;
namespace jit = torch::jit;

[[noreturn]] void ExplainLoadFailure(const fs::path& file, const std::exception& error) {
  std::vector<std::string> missing;
  try {
    for (const std::string& name : CustomOperatorsIn(file)) {
      if (jit::getAllOperatorsFor(c10::Symbol::fromQualString(name)).empty()) {
        missing.push_back(name);
      }
    }
  } catch (const c10::Error&) {
    missing.clear();  // The archive is damaged, which the first error already says.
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

}  // namespace

struct ScriptFile::State {
  std::optional<c10::IValue> Baked(std::string_view op, std::string_view argument,
                                   bool (c10::IValue::*has_type)() const) const {
    const std::vector<jit::Node*> nodes = AllNodes(graph->block());
    for (const jit::Node* node : std::views::reverse(nodes)) {
      const c10::FunctionSchema* schema = IsOneOf(node, {op}) ? node->maybeSchema() : nullptr;
      const auto index = schema != nullptr ? schema->argumentIndexWithName(argument) : std::nullopt;
      auto value = index ? jit::toIValue(node->input(*index)) : std::nullopt;
      if (value && ((*value).*has_type)()) return value;
    }
    return std::nullopt;
  }

  const c10::FunctionSchema& schema() const {
    return module.get_method("forward").function().getSchema();
  }

  jit::Module module;
  GraphPtr graph;
  Metadata metadata;
  std::vector<std::string> notes;
};

ScriptFile::ScriptFile(const fs::path& file) : state_(std::make_unique<State>()) {
  RequireTorchScript(file);
  const c10::AutoGradMode no_gradients(false);
  jit::ExtraFilesMap extras = {{"config.txt", ""}, {"boxserve.json", ""}};
  try {
    state_->module = jit::load(file.native(), c10::kCPU, extras, /*load_debug_files=*/false);
    state_->module.eval();
    state_->graph = state_->module.get_method("forward").graph();
    // Inlining first brings every method's constants into this one graph. It needs the optimiser,
    // which is off only inside Network::Forward.
    jit::Inline(*state_->graph);
    jit::ConstantPropagationImmutableTypes(state_->graph);
  } catch (const std::exception& error) {
    ExplainLoadFailure(file, error);
  }
  state_->metadata = ParseMetadata(extras["config.txt"], extras["boxserve.json"]);

  const bool half_weights = WidenWeights(state_->module);
  const BakedIn baked = RetargetToCpuFp32(state_->graph);
  if (baked.gpu) state_->notes.emplace_back("A GPU was baked into the file, and is rewritten.");
  if (baked.half || half_weights) {
    state_->notes.emplace_back("Half precision was baked into the file, and is widened to fp32.");
  }
  if (Calls("torchvision::nms") || Calls("aten::topk") || Calls("_caffe2::BoxWithNMSLimit")) {
    MarkDenseOutputs(state_->graph);
  }
}

ScriptFile::~ScriptFile() = default;

const Metadata& ScriptFile::metadata() const { return state_->metadata; }

const std::vector<std::string>& ScriptFile::notes() const { return state_->notes; }

std::string ScriptFile::ClassName() const { return state_->module.type()->name()->qualifiedName(); }

std::string ScriptFile::ArgumentTypes() const {
  std::vector<std::string> types;
  for (const c10::Argument& argument : state_->schema().arguments() | std::views::drop(1)) {
    if (!argument.default_value()) types.push_back(argument.type()->annotation_str());
  }
  return fmt::format("{}", fmt::join(types, ", "));
}

std::string ScriptFile::ResultType() const {
  return state_->schema().returns().at(0).type()->annotation_str();
}

bool ScriptFile::Calls(std::string_view op) const {
  return std::ranges::any_of(AllNodes(state_->graph->block()),
                             [&](const jit::Node* node) { return IsOneOf(node, {op}); });
}

std::optional<double> ScriptFile::BakedFloat(std::string_view op, std::string_view argument) const {
  const auto value = state_->Baked(op, argument, &c10::IValue::isDouble);
  return value ? std::optional(value->toDouble()) : std::nullopt;
}

std::optional<int> ScriptFile::BakedInt(std::string_view op, std::string_view argument) const {
  const auto value = state_->Baked(op, argument, &c10::IValue::isInt);
  return value ? std::optional(static_cast<int>(value->toInt())) : std::nullopt;
}

std::optional<double> ScriptFile::Attribute(std::string_view path) const {
  const auto place = Locate(state_->module, path);
  if (!place) return std::nullopt;
  c10::IValue value = place->first.attr(place->second);
  if (value.isTuple() && value.toTupleRef().size() > 0) {
    value = c10::IValue(value.toTupleRef().elements().asArrayRef().back());
  }
  return value.isScalar() ? std::optional(value.toScalar().toDouble()) : std::nullopt;
}

void ScriptFile::SetAttribute(std::string_view path, double value) {
  auto [object, name] = Locate(state_->module, path).value();
  const c10::IValue old = object.attr(name);
  const c10::IValue number = old.isDouble() ? c10::IValue(value) : static_cast<int64_t>(value);
  object.setattr(
      name, old.isTuple() ? c10::ivalue::Tuple::create(std::vector(old.toTupleRef().size(), number))
                          : number);
}

std::shared_ptr<const Network> ScriptFile::Untouched() const {
  return std::make_shared<const Network>(state_->module, state_->graph, c10::kCPU);
}

std::shared_ptr<const Network> ScriptFile::Frozen() const {
  const c10::AutoGradMode no_gradients(false);
  // A file that was frozen before it was saved has no `training` left, and cannot be frozen again.
  if (!state_->module.hasattr("training")) {
    return Untouched()->Rewritten([](GraphPtr& graph) { jit::OptimizeFrozenGraph(graph); });
  }
  const jit::Module frozen = jit::freeze_module(state_->module);
  const GraphPtr method = frozen.get_method("forward").graph();
  GraphPtr graph = method->copy();
  jit::OptimizeFrozenGraph(graph);
  // The module's own graph never runs, and would keep a second copy of every rewritten weight.
  for (jit::Node* node : AllNodes(method->block())) {
    if (IsTensorConstant(node)) node->t_(c10::attr::value, at::Tensor());
  }
  return std::make_shared<const Network>(frozen, std::move(graph), c10::kCPU);
}

}  // namespace boxserve
