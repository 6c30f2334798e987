#include "core/formats/onnx/quantisation.h"

#include <ATen/ops/scalar_tensor.h>

#include <algorithm>
#include <set>

#include "core/formats/onnx/quantised_operators.h"

namespace boxserve::onnx {
namespace {

using NameSet = std::set<std::string_view>;

// Edits nodes where they are, so that those it has looked up stay valid.
class Unrounder {
 public:
  Unrounder(Graph& graph, bool keeps_ranges) : graph_(graph), keeps_ranges_(keeps_ranges) {
    for (Node& node : graph.nodes) {
      for (const std::string& name : node.Reads()) readers_[name].push_back(&node);
      for (const std::string& name : node.outputs) producers_[name] = &node;
    }
    for (const std::string& name : graph.outputs) readers_[name].push_back(&model_output_);
  }

  bool Run() {
    bool changed = false;
    for (Node& node : graph_.nodes) {
      if (!node.HasInput(0) || graph_.constants.contains(node.inputs[0])) continue;
      if (node.op == "QuantizeLinear" && node.outputs.size() == 1) changed |= UndoStatic(node);
      if (node.op == "DynamicQuantizeLinear" && node.outputs.size() == 3) {
        changed |= UndoDynamic(node);
      }
    }
    return changed;
  }

 private:
  struct Grid {
    double scale = 1;
    double zero = 0;
    bool is_signed = false;

    double lowest() const { return ((is_signed ? -128 : 0) - zero) * scale; }
    double highest() const { return ((is_signed ? 127 : 255) - zero) * scale; }
    bool operator==(const Grid&) const = default;
  };

  const at::Tensor* ConstantInput(const Node& node, size_t index) const {
    if (!node.HasInput(index)) return nullptr;
    const auto found = graph_.constants.find(node.inputs[index]);
    return found != graph_.constants.end() ? &found->second : nullptr;
  }

  // Of a node that converts to or from eight bits, if it has one scale for the whole tensor.
  std::optional<Grid> GridOf(const Node& node) const {
    const at::Tensor* scale = ConstantInput(node, 1);
    const at::Tensor* zero = ConstantInput(node, 2);
    if (scale == nullptr || zero == nullptr || scale->numel() != 1 || zero->numel() != 1 ||
        zero->element_size() != 1) {
      return std::nullopt;
    }
    return Grid{scale->item<double>(), zero->item<double>(), zero->is_signed()};
  }

  std::string AddConstant(const std::string& name, at::Tensor value) {
    graph_.constants[name] = std::move(value);
    return name;
  }

  static void Become(Node& node, const char* op, std::vector<std::string> inputs) {
    node.op = op;
    node.inputs = std::move(inputs);
  }

  // The nodes that turn a quantised tensor back into floats, past any that only move its values.
  // Nothing if the integers have any other use.
  std::optional<std::vector<Node*>> EndsOf(const Node& quantise, const Grid& grid) {
    static const NameSet kMovers = {"MaxPool",   "Resize", "Reshape", "Transpose",
                                    "Split",     "Slice",  "Flatten", "Squeeze",
                                    "Unsqueeze", "Gather", "Identity"};
    std::vector<Node*> ends;
    std::vector<std::string> pending = quantise.outputs;
    std::set<const Node*> seen;
    while (!pending.empty()) {
      const std::string name = std::move(pending.back());
      pending.pop_back();
      for (Node* reader : readers_[name]) {
        if (reader->op == "Shape") continue;
        const bool is_data = reader->HasInput(0) && reader->inputs[0] == name;
        if (!is_data || !seen.insert(reader).second) return std::nullopt;
        if (reader->op == "DequantizeLinear" && GridOf(*reader) == grid) {
          ends.push_back(reader);
        } else if (kMovers.contains(reader->op)) {
          pending.insert(pending.end(), reader->outputs.begin(), reader->outputs.end());
        } else {
          return std::nullopt;
        }
      }
    }
    return ends;
  }

  // ONNX Runtime leaves out a ReLU or ReLU6 after these, since a range from zero does its work.
  bool StandsForRelu(const std::string& input, const Grid& grid) {
    static const NameSet kSums = {"Conv",
                                  "ConvTranspose",
                                  "Gemm",
                                  "MatMul",
                                  "Add",
                                  "Mul",
                                  "Concat",
                                  "BatchNormalization",
                                  "InstanceNormalization",
                                  "MaxPool"};
    const Node* producer = producers_[input];
    return grid.lowest() == 0 && producer != nullptr && kSums.contains(producer->op);
  }

  bool UndoStatic(Node& quantise) {
    const std::optional<Grid> grid = GridOf(quantise);
    const auto ends = grid ? EndsOf(quantise, *grid) : std::nullopt;
    if (!ends) return false;
    for (Node* end : *ends) Become(*end, "Identity", {end->inputs[0]});

    const std::string input = quantise.inputs[0];
    const auto bound = [&](const char* suffix, double value) {
      return AddConstant(quantise.outputs[0] + suffix, at::scalar_tensor(value, at::kFloat));
    };
    const bool is_relu = StandsForRelu(input, *grid);
    if (keeps_ranges_ || (is_relu && std::abs(grid->highest() - 6) < 1e-3)) {
      Become(quantise, "Clip",
             {input, bound("/lowest", grid->lowest()), bound("/highest", grid->highest())});
    } else {
      Become(quantise, is_relu ? "Relu" : "Identity", {input});
    }
    return true;
  }

  // A product of the quantised tensor with constant weights, which is next cast to floats.
  bool IsScaledProduct(const Node* product, const Node& quantise) {
    if ((product->op != "ConvInteger" && product->op != "MatMulInteger") ||
        product->inputs.size() != 4 || product->outputs.size() != 1 ||
        product->inputs[0] != quantise.outputs[0] || product->inputs[2] != quantise.outputs[2] ||
        ConstantInput(*product, 1) == nullptr || ConstantInput(*product, 3) == nullptr) {
      return false;
    }
    return std::ranges::all_of(readers_[product->outputs[0]], [](const Node* reader) {
      return reader->op == "Cast" && at::isFloatingType(WidenedType(reader->Int("to", 0)));
    });
  }

  // With a scale of 1 and no rounding, the nodes that multiply by the scales afterwards still hold.
  bool UndoDynamic(Node& quantise) {
    const std::vector<Node*> products = readers_[quantise.outputs[0]];
    const auto is_product = [&](const Node* node) { return IsScaledProduct(node, quantise); };
    if (!std::ranges::all_of(products, is_product) || products != readers_[quantise.outputs[2]]) {
      return false;
    }
    for (Node* product : products) {
      const bool convolves = product->op == "ConvInteger";
      at::Tensor zero = ConstantInput(*product, 3)->to(at::kFloat);
      const at::Tensor& integers = *ConstantInput(*product, 1);
      while (convolves && zero.dim() < integers.dim()) zero = zero.unsqueeze(-1);
      if (zero.numel() > integers.numel()) throw BadGraph("it has more zero points than weights");
      const std::string weights = AddConstant(product->outputs[0] + "/weights",
                                              integers.to(at::kFloat, false, true).sub_(zero));
      Become(*product, convolves ? "Conv" : "MatMul", {quantise.inputs[0], weights});
    }
    AddConstant(quantise.outputs[1], at::scalar_tensor(1, at::kFloat));
    quantise.outputs.clear();
    return true;
  }

  Graph& graph_;
  const bool keeps_ranges_;
  Node model_output_;
  std::unordered_map<std::string, std::vector<Node*>> readers_;
  std::unordered_map<std::string, Node*> producers_;
};

}  // namespace

bool UndoQuantisation(Model& model) {
  ExpandQuantisedOperators(model.graph);
  // ONNX Runtime only measures ranges. Other tools may have trained the model to rely on them.
  return Unrounder(model.graph, /*keeps_ranges=*/model.producer != "onnx.quantize").Run();
}

}  // namespace boxserve::onnx
