#include "core/formats/onnx/quantised_operators.h"

namespace boxserve::onnx {
namespace {

// An operand is three inputs in a row: its integers, its scale and its zero point.
struct QuantisedForm {
  const char* plain;
  int operands;         // They start at input 0. Concat has any number, after its output's scale.
  size_t output_scale;  // The input that holds it. The zero point is the next.
  size_t bias = 0;      // The input that holds it, if there is one.
};

const std::map<std::string_view, QuantisedForm> kQuantisedForms = {
    {"QLinearConv", {"Conv", 2, 6, 8}},
    {"QLinearMatMul", {"MatMul", 2, 6}},
    {"com.microsoft.QGemm", {"Gemm", 2, 7, 6}},
    {"com.microsoft.QLinearAdd", {"Add", 2, 6}},
    {"com.microsoft.QLinearMul", {"Mul", 2, 6}},
    {"com.microsoft.QLinearConcat", {"Concat", 0, 0}},
    {"com.microsoft.QLinearSigmoid", {"Sigmoid", 1, 3}},
    {"com.microsoft.QLinearLeakyRelu", {"LeakyRelu", 1, 3}},
    {"com.microsoft.QLinearSoftmax", {"Softmax", 1, 3}},
    {"com.microsoft.QLinearAveragePool", {"AveragePool", 1, 3}},
    {"com.microsoft.QLinearGlobalAveragePool", {"GlobalAveragePool", 1, 3}},
};

class Expansion {
 public:
  Expansion(const Node& node, std::vector<Node>& nodes) : node_(node), nodes_(nodes) {}

  void Write(const QuantisedForm& form) {
    Node plain = node_;
    plain.op = form.plain;
    plain.inputs.clear();
    // QLinearSoftmax says which Softmax it was.
    if (node_.Int("opset", node_.opset) < 13) plain.opset = kOldestOpset;
    const bool is_concat = form.operands == 0;
    const size_t end = is_concat ? node_.inputs.size() : 3 * form.operands;
    // Weights may have a scale for each output channel.
    const int64_t channel_axis = plain.op == "Conv" || node_.Flag("transB") ? 0 : -1;
    for (size_t at = is_concat ? 2 : 0; at < end; at += 3) {
      plain.inputs.push_back(
          Add("DequantizeLinear", {Input(at), Input(at + 1), Input(at + 2)}, channel_axis));
    }
    if (form.bias > 0 && node_.HasInput(form.bias)) {
      const std::string scale = Add("Mul", {Input(1), Input(4)});
      plain.inputs.push_back(Add("DequantizeLinear", {Input(form.bias), scale}, -1));
      plain.attributes["beta"] = node_.Number("alpha", 1);
    }

    const bool quantises = node_.HasInput(form.output_scale);
    if (quantises) plain.outputs = {NewName()};
    nodes_.push_back(plain);
    if (!quantises) return;
    Add("QuantizeLinear",
        {plain.outputs[0], Input(form.output_scale), Input(form.output_scale + 1)});
    nodes_.back().outputs = node_.outputs;
  }

 private:
  std::string Input(size_t index) const { return node_.HasInput(index) ? node_.inputs[index] : ""; }
  std::string NewName() const { return fmt::format("{}/{}", node_.outputs[0], nodes_.size()); }

  std::string Add(const char* op, std::vector<std::string> inputs, int64_t axis = 1) {
    nodes_.push_back({op, std::move(inputs), {NewName()}, {{"axis", axis}}, node_.name});
    return nodes_.back().outputs[0];
  }

  const Node& node_;
  std::vector<Node>& nodes_;
};

}  // namespace

void ExpandQuantisedOperators(Graph& graph) {
  std::vector<Node> nodes;
  for (Node& node : graph.nodes) {
    for (Graph* branch : node.Branches()) ExpandQuantisedOperators(*branch);
    const auto form = kQuantisedForms.find(node.op);
    if (form == kQuantisedForms.end() || node.outputs.size() != 1 || node.Flag("channels_last")) {
      nodes.push_back(std::move(node));
    } else {
      Expansion(node, nodes).Write(form->second);
    }
  }
  graph.nodes = std::move(nodes);
}

}  // namespace boxserve::onnx
