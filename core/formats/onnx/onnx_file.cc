#include "core/formats/onnx/onnx_file.h"

#include <torch/csrc/jit/api/module.h>
#include <torch/csrc/jit/passes/frozen_graph_optimizations.h>

#include "core/devices/classify_fault.h"
#include "core/formats/model_file.h"
#include "core/formats/onnx/description.h"
#include "core/formats/onnx/head_facts.h"
#include "core/formats/onnx/lowering.h"
#include "core/formats/onnx/operators/operator.h"
#include "core/formats/onnx/order.h"
#include "core/formats/onnx/quantisation.h"
#include "core/formats/onnx/reader.h"
#include "core/network/memory_cap.h"
#include "core/network/rewrites.h"

namespace boxserve::onnx {
namespace {

namespace jit = torch::jit;

// Widening 8-bit weights takes four times their size, and folding a scale into them as much again.
int64_t MostConstantBytes(const Model& model) {
  return (int64_t{512} << 20) + 12 * model.weight_bytes;
}

void CollectMissing(const Graph& graph, std::set<std::string>& missing, int& opset) {
  for (const Node& node : graph.nodes) {
    if (FindOperator(node.op) == nullptr) {
      missing.insert(node.op);
      opset = node.opset;
    }
    for (const Graph* branch : node.Branches()) CollectMissing(*branch, missing, opset);
  }
}

void RequireOperators(const std::filesystem::path& file, const Graph& graph) {
  std::set<std::string> missing;
  int opset = 0;
  CollectMissing(graph, missing, opset);
  if (missing.empty()) return;
  RefuseFile(file,
             "uses operators that boxserve does not carry: {} (opset {}). Export the model without "
             "them; docs/onnx.md lists those that it has.",
             ListSome(std::vector(missing.begin(), missing.end())), opset);
}

// A network checks its arguments against a module's forward. This one has nothing else.
jit::Module ModuleThatTakes(size_t tensors) {
  std::string parameters = "self";
  for (size_t i = 0; i < tensors; ++i) parameters += fmt::format(", input{}", i);
  jit::Module module("Onnx");
  module.define(fmt::format("def forward({}):\n  pass\n", parameters));
  return module;
}

class OnnxFile final : public Source {
 public:
  OnnxFile(const std::filesystem::path& file, std::stop_token stop)
      : context_{.stop = std::move(stop)} {
    const c10::AutoGradMode no_gradients(false);
    Model model = ReadModel(file);
    const MemoryCap cap(MostConstantBytes(model));
    signature = SignatureOf(model.graph);
    metadata = MetadataOf(model);
    if (model.had_half_precision) {
      notes.emplace_back("Half precision was baked into the file, and is widened to fp32.");
    }
    if (UndoQuantisation(model)) {
      notes.emplace_back("The file is quantised. Its weights run in fp32, with no other rounding.");
    }
    OrderNodes(model.graph);
    RequireOperators(file, model.graph);

    GraphPtr graph = Lower(model.graph, context_, facts);
    ReadHeadFacts(model.graph, facts);
    // Folds batch norms, scales and biases into the convolutions, where the taps look for them.
    jit::OptimizeFrozenGraph(graph);
    if (facts.calls_nms || facts.calls_top_k) TapDenseOutputs(graph);
    network_ = std::make_shared<const Network>(ModuleThatTakes(model.graph.inputs.size()), graph,
                                               c10::kCPU, Network::Memory::kCapped);
  }

  std::optional<double> Attribute(std::string_view /*path*/) const override { return std::nullopt; }
  void SetAttribute(std::string_view /*path*/, double /*value*/) override {}

  c10::IValue Try(std::vector<c10::IValue> arguments) const override {
    return network_->Forward(std::move(arguments), context_);
  }

  // An ONNX graph keeps nothing between runs, and its weights are constants already.
  c10::IValue Prime(std::vector<c10::IValue> arguments) override {
    return Try(std::move(arguments));
  }
  std::shared_ptr<const Network> Untouched() const override { return network_; }
  std::shared_ptr<const Network> Frozen() const override { return network_; }

 private:
  const RunContext context_;
  std::shared_ptr<const Network> network_;
};

}  // namespace

std::unique_ptr<Source> OpenFile(const std::filesystem::path& file, std::stop_token stop) {
  try {
    return std::make_unique<OnnxFile>(file, std::move(stop));
  } catch (const Error&) {
    throw;
  } catch (const std::exception& error) {
    RefuseFile(file, "cannot be served: {}. Export it again; docs/onnx.md says what is taken.",
               Printable(ClassifyFault(error).reason));
  }
}

}  // namespace boxserve::onnx
