#include <ATen/ops/empty.h>
#include <torch/csrc/jit/ir/constants.h>
#include <torch/csrc/jit/passes/dead_code_elimination.h>

#include <algorithm>
#include <unordered_set>

#include "core/fusion/sparse_head.h"
#include "core/network/fuse/fuse.h"
#include "core/network/fuse/fused_nodes.h"

// Releases of Ultralytics spell the same decoding in many ways, so this file recognises only its
// outline, and leaves it to the check by value to confirm the arithmetic.
namespace boxserve::fusion {
namespace {

namespace aten = c10::aten;
namespace prim = c10::prim;
using torch::jit::Node;
using torch::jit::Value;

// Where the numbers of a value come from, as far back as the convolutions.
struct Ancestry {
  explicit Ancestry(Value* value) { Visit(value); }

  bool Has(c10::Symbol kind) const { return kinds.contains(kind); }

  void Visit(Value* value) {
    Node* node = value->node();
    const c10::Symbol kind = node->kind();
    // Anchors take just their size and type from the feature maps.
    if (kind == aten::size || kind == aten::new_full || kind == prim::device ||
        !seen.insert(node).second)
      return;
    const auto convolution = ConvolutionNode::Read(node);
    // The one with a single output and no bias takes the mean of each side's distribution.
    if (convolution && (convolution->bias.defined() || convolution->shape.out_channels > 1)) {
      convolutions.push_back(value);
      return;
    }
    kinds.insert(kind);
    for (Value* input : node->inputs()) {
      Visit(input);
      if (kind == aten::type_as) break;
    }
  }

  std::vector<Value*> convolutions;
  std::unordered_set<c10::Symbol> kinds;
  std::unordered_set<Node*> seen;
};

struct BranchNodes {
  // Walks back from the branch's last convolution to the map that it shares with the others.
  explicit BranchNodes(Value* last) : features(last) {
    while (layers.empty() || features->uses().size() == 1) {
      const auto activation = ReadActivation(features->node());
      Value* sums = activation ? features->node()->input(0) : features;
      const auto convolution = ConvolutionNode::Read(sums->node());
      if (!convolution || !KeepsSize(convolution->shape.window)) break;
      layers.emplace(layers.begin(), *convolution, activation.value_or(conv::Activation::kNone));
      features = sums->node()->input(0);
    }
  }

  static bool KeepsSize(const conv::Window& window) {
    return std::ranges::all_of(std::array{window.y, window.x}, [](const conv::Axis& axis) {
      return axis.stride == 1 && 2 * axis.padding == axis.dilation * (axis.size - 1);
    });
  }

  // Zero if the layers do not fit each other.
  int Channels() const {
    int channels = layers.empty() ? 0 : layers[0].first.shape.in_channels;
    for (const auto& [node, activation] : layers) {
      if (node.shape.in_channels != channels) return 0;
      channels = node.shape.out_channels;
    }
    return channels;
  }

  SparseHead::Branch Pack(LayerPacker& packer) const {
    SparseHead::Branch branch;
    for (const auto& [node, activation] : layers) branch.push_back({packer.Pack(node), activation});
    return branch;
  }

  Value* features;
  std::vector<std::pair<ConvolutionNode, conv::Activation>> layers;
};

// One kind of branch, on every level.
using Branches = std::vector<BranchNodes>;

Branches ReadBranches(const std::vector<Value*>& ends) { return {ends.begin(), ends.end()}; }

Branches EveryOther(const Branches& all, size_t first) {
  Branches some;
  for (size_t i = first; i < all.size(); i += 2) some.push_back(all[i]);
  return some;
}

bool Agree(const Branches& branches, const Branches& boxes) {
  return std::ranges::equal(branches, boxes, [&](const BranchNodes& a, const BranchNodes& box) {
    return a.features == box.features && a.Channels() > 0 &&
           a.Channels() == branches[0].Channels() && box.Channels() > 0 &&
           a.layers[0].first.shape.in_channels == box.layers[0].first.shape.in_channels;
  });
}

bool JoinsAlongChannels(Node* node) {
  return node->kind() == aten::cat && node->output()->uses().size() == 1 &&
         node->input(0)->node()->kind() == prim::ListConstruct &&
         torch::jit::constant_as<int64_t>(node->input(1)) == 1;
}

// Boxes, scores and perhaps extras, if that is what `node` joins.
std::vector<Value*> PartsOfHead(Node* node) {
  if (!JoinsAlongChannels(node)) return {};
  std::vector<Value*> parts = node->input(0)->node()->inputs().vec();
  // Older releases append the extras in a second concatenation.
  if (parts.size() == 2 && parts[1]->node()->kind() != aten::sigmoid) {
    const std::vector<Value*> inner = PartsOfHead(parts[0]->node());
    parts.insert(parts.erase(parts.begin()), inner.begin(), inner.end());
  }
  const bool fits =
      (parts.size() == 2 || parts.size() == 3) && parts[1]->node()->kind() == aten::sigmoid;
  return fits ? parts : std::vector<Value*>();
}

// The graph returns it first, unless it goes on to pick the best anchors.
Node* FindHead(torch::jit::Graph& graph, bool end_to_end) {
  if (graph.inputs().size() != 2 || graph.outputs().size() != 1) return nullptr;
  if (end_to_end) {
    for (Node* node : graph.nodes().reverse()) {
      if (!PartsOfHead(node).empty()) return node;
    }
    return nullptr;
  }
  Node* node = graph.outputs()[0]->node();
  while (node->kind() == prim::TupleConstruct && !node->inputs().empty()) {
    node = node->input(0)->node();
  }
  return PartsOfHead(node).empty() ? nullptr : node;
}

// An end-to-end graph ranks the anchors, and then the classes of the best. One that ignores classes
// ranks only once.
bool ReturnsBestOfAllClasses(torch::jit::Graph& graph) {
  Value* rows = graph.outputs()[0];
  const auto ranks = [](const Node* node) { return node->kind() == aten::topk; };
  return rows->node()->kind() == aten::cat &&
         std::ranges::count_if(Ancestry(rows).seen, ranks) == 2;
}

at::Tensor TensorOf(const std::vector<float>& values, at::IntArrayRef sizes) {
  at::Tensor tensor = at::empty(sizes, at::kFloat);
  std::ranges::copy(values, tensor.data_ptr<float>());
  return tensor;
}

}  // namespace

bool FuseYoloHead(const GraphPtr& graph, LayerPacker& packer, int picked_rows) {
  Node* head_node = FindHead(*graph, picked_rows > 0);
  if (head_node == nullptr) return false;
  const std::vector<Value*> parts = PartsOfHead(head_node);

  Ancestry box_sources(parts[0]);
  // Oriented boxes descend from the branches of their angles too.
  const bool oriented = parts.size() == 3 && box_sources.Has(aten::cos);
  if (oriented) {
    const Ancestry angle_sources(parts[2]);
    if (!angle_sources.Has(aten::sigmoid)) return false;
    for (Value* angles : angle_sources.convolutions) std::erase(box_sources.convolutions, angles);
  }
  const Ancestry score_sources(parts[1]);
  Branches boxes = ReadBranches(box_sources.convolutions);
  Branches scores = ReadBranches(score_sources.convolutions);
  // Older releases concatenate each level's boxes and scores, and split them later. Both parts then
  // descend from all the branches, which alternate: boxes, scores, boxes, scores.
  if (box_sources.convolutions == score_sources.convolutions) {
    boxes = EveryOther(boxes, 0);
    scores = EveryOther(scores, 1);
  }
  if (boxes.empty() || !Agree(boxes, boxes) || !Agree(scores, boxes)) return false;
  // YOLO26 gives each side's distance itself, and the others a distribution over it.
  const bool direct = boxes[0].Channels() == 4;
  if (box_sources.Has(aten::softmax) == direct || boxes[0].Channels() % 4 != 0) return false;

  auto head = std::make_shared<SparseHead>();
  head->gives_corners = picked_rows > 0 && !oriented;
  const bool picks = picked_rows > 0 && parts.size() == 2 && ReturnsBestOfAllClasses(*graph);
  head->least_anchors = picks ? 1 : std::max(picked_rows, 1);
  Branches extras;
  if (parts.size() == 3) {
    const Ancestry extra_sources(parts[2]);
    extras = ReadBranches(extra_sources.convolutions);
    if (!Agree(extras, boxes)) return false;
    head->oriented = oriented;
    if (!oriented && extra_sources.Has(aten::mul)) {
      head->keypoint_size = extra_sources.Has(aten::sigmoid) ? 3 : 2;
    }
  }

  std::vector<Value*> inputs = {graph->inputs()[1]};
  for (size_t i = 0; i < boxes.size(); ++i) {
    inputs.push_back(boxes[i].features);
    head->levels.push_back({boxes[i].Pack(packer), scores[i].Pack(packer),
                            extras.empty() ? SparseHead::Branch{} : extras[i].Pack(packer)});
  }
  const auto run = [head, picks, picked_rows](std::span<const conv::FeatureMap> maps,
                                              kernels::Threads& threads,
                                              const RunContext& context) {
    const conv::Extent image = maps[0].extent;
    const SparseHead::Result result =
        head->Run(maps.subspan(1), image.height, context.score_floor, threads);
    return std::vector{picks ? TensorOf(result.Best(picked_rows, context.score_floor),
                                        {image.batch, picked_rows, 6})
                             : TensorOf(result.values, {image.batch, result.rows, result.anchors})};
  };
  (picks ? graph->outputs()[0] : head_node->output())
      ->replaceAllUsesWith(InsertFused(head_node, inputs, 1, {run, head->PackedBytes()})[0]);
  torch::jit::EliminateDeadCode(graph);
  return true;
}

}  // namespace boxserve::fusion
