#include "core/formats/onnx/head_facts.h"

#include <unordered_set>

namespace boxserve::onnx {
namespace {

std::optional<double> ThresholdOf(const Node& node, const Graph& graph) {
  if ((node.op != "Greater" && node.op != "GreaterOrEqual") || !node.HasInput(1)) {
    return std::nullopt;
  }
  const auto found = graph.constants.find(node.inputs[1]);
  if (found == graph.constants.end() || found->second.numel() != 1) return std::nullopt;
  return found->second.item<double>();
}

// The last part of the concatenation that the graph returns first, or nothing.
std::string LastPartOfOutput(const Graph& graph) {
  for (const Node& node : graph.nodes) {
    const bool is_output = !node.outputs.empty() && node.outputs[0] == graph.outputs.at(0);
    if (is_output && node.op == "Concat" && node.HasInput(0)) return node.inputs.back();
  }
  return "";
}

}  // namespace

void ReadHeadFacts(const Graph& graph, GraphFacts& facts) {
  for (const auto& [name, tensor] : graph.constants) facts.weight_names.insert(name);

  const std::string last_part = LastPartOfOutput(graph);
  std::unordered_set<std::string> predicted;  // From a convolution, by way of first inputs.
  std::unordered_set<std::string> triangles;
  std::optional<double> earlier_threshold;
  for (const Node& node : graph.nodes) {
    if (!node.HasInput(0)) continue;
    const std::string& first = node.inputs[0];
    if (node.op == "Conv" || (predicted.contains(first) && node.op != "Shape")) {
      predicted.insert(node.outputs.begin(), node.outputs.end());
    }
    if (node.op == "Trilu") triangles.insert(node.outputs.begin(), node.outputs.end());
    if (node.op == "Cos" && predicted.contains(first)) {
      facts.predicts_angles = true;
      facts.returns_angles_last |= first == last_part;
    }
    const std::optional<double> threshold = ThresholdOf(node, graph);
    if (!threshold || !facts.predicts_angles) continue;
    if (triangles.contains(first)) {
      facts.calls_nms = true;
      facts.nms_iou = threshold;
      facts.score_threshold = earlier_threshold;
      return;
    }
    if (!earlier_threshold) earlier_threshold = threshold;
  }
}

}  // namespace boxserve::onnx
