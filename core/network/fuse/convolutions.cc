#include <ATen/ops/empty.h>
#include <torch/csrc/jit/ir/constants.h>
#include <torch/csrc/jit/passes/dead_code_elimination.h>

#include <algorithm>
#include <numeric>
#include <unordered_map>
#include <unordered_set>

#include "core/fusion/program.h"
#include "core/network/fuse/fuse.h"
#include "core/network/fuse/fused_nodes.h"
#include "core/network/fuse/pixel_attention.h"
#include "core/network/graph_nodes.h"

namespace boxserve::fusion {
namespace {

namespace aten = c10::aten;
namespace prim = c10::prim;
using torch::jit::Node;
using torch::jit::Value;

bool IsInt(const c10::IValue& value, int64_t expected) {
  return value.isInt() && value.toInt() == expected;
}

std::optional<conv::Window> ReadMaxPool(const Node* node) {
  conv::Window window;
  if (node->kind() != aten::max_pool2d || !IsFalse(Constant(node, 5)) ||
      !ReadAxes(Constant(node, 1), &conv::Axis::size, window) ||
      !ReadAxes(Constant(node, 2), &conv::Axis::stride, window) ||
      !ReadAxes(Constant(node, 3), &conv::Axis::padding, window) ||
      !ReadAxes(Constant(node, 4), &conv::Axis::dilation, window)) {
    return {};
  }
  for (const conv::Axis& axis : {window.y, window.x}) {
    if (axis.dilation != 1 || axis.stride < 1 || axis.padding < 0 || axis.size < 1 ||
        axis.padding > axis.size / 2) {
      return {};
    }
  }
  return window;
}

std::optional<int> ReadUpsampling(const Node* node) {
  if (node->kind() != aten::upsample_nearest2d || !Constant(node, 2).isDoubleList()) return {};
  for (const int factor : {2, 4, 8}) {
    if (Constant(node, 2).toDoubleVector() == std::vector<double>(2, factor)) return factor;
  }
  return {};
}

// The sizes of the parts of a split along the channels, or none.
std::vector<int64_t> ReadSplit(const Node* node, int channels) {
  const c10::IValue how = Constant(node, 1);
  if (!IsInt(Constant(node, 2), 1)) return {};
  if (node->kind() == aten::chunk && how.isInt() && how.toInt() > 0 &&
      channels % how.toInt() == 0) {
    return std::vector<int64_t>(how.toInt(), channels / how.toInt());
  }
  if ((node->kind() != aten::split_with_sizes && node->kind() != aten::split) || !how.isIntList()) {
    return {};
  }
  std::vector<int64_t> sizes = how.toIntVector();
  const bool valid = std::ranges::all_of(sizes, [](int64_t size) { return size > 0; }) &&
                     std::reduce(sizes.begin(), sizes.end()) == channels;
  return valid ? sizes : std::vector<int64_t>{};
}

// Code from before PyTorch had SiLU, such as YOLOX's, multiplies by a sigmoid.
void RecogniseSilu(torch::jit::Graph& graph) {
  for (Node* node : AllNodes(graph.block())) {
    if (node->kind() != aten::mul) continue;
    Node* gate = node->input(1)->node();
    if (gate->kind() != aten::sigmoid || gate->next() != node || gate->input(0) != node->input(0) ||
        gate->output()->uses().size() != 1) {
      continue;
    }
    node->replaceAllUsesWith(graph.create(aten::silu, {node->input(0)})->insertBefore(node));
    node->destroy();
    gate->destroy();
  }
}

// Turns runs of neighbouring nodes into programs. No node moves past another, so whatever the rest
// of the graph changes in place is seen at the same moments as before.
class Fuser {
 public:
  explicit Fuser(LayerPacker& packer) : packer_(packer) {}

  bool changed() const { return changed_; }

  void Fuse(torch::jit::Block* block) {
    for (Node* node = block->param_node()->next(); node != block->return_node();) {
      if (node->kind() == prim::Constant) {
        node = node->next();
      } else if (const int absorbed = Absorb(node); absorbed > 0) {
        for (int i = 0; i < absorbed; ++i, node = node->next()) region_.nodes.push_back(node);
      } else {
        Close(node);
        for (torch::jit::Block* inner : node->blocks()) Fuse(inner);
        node = node->next();
      }
    }
    Close(block->return_node());
  }

 private:
  struct Region {
    std::shared_ptr<Program> program = std::make_shared<Program>();
    std::vector<Node*> nodes;
    std::vector<Value*> inputs;
    std::unordered_map<Value*, Program::Id> ids;
    int64_t packed_bytes = 0;
  };

  // Zero unless the value is known to be a feature map.
  int Channels(Value* value) const {
    const auto found = channels_.find(value);
    return found == channels_.end() ? 0 : found->second;
  }

  Program::Id Id(Value* value) {
    if (!region_.ids.contains(value)) {
      region_.inputs.push_back(value);
      region_.ids[value] = region_.program->Input(Channels(value));
    }
    return region_.ids[value];
  }

  Program::Operand Operand(Value* value) { return {Id(value), value->uses().size() == 1}; }

  void Define(Value* value, Program::Id id, int channels) {
    region_.ids[value] = id;
    channels_[value] = channels;
  }

  // Changing a value in place equals making a new one if nothing else can see it.
  bool MayOverwrite(Value* value) const {
    return value->uses().size() == 1 && value->node()->kind() != prim::ListUnpack &&
           std::ranges::count(region_.nodes, value->node()) > 0;
  }

  std::shared_ptr<const conv::Convolution> Packed(const ConvolutionNode& node) {
    auto packed = packer_.Pack(node);
    const bool is_new = counted_.insert(packed.get()).second;
    if (is_new) region_.packed_bytes += packed->bytes();
    return packed;
  }

  // Each of these adds nodes to the region's program, and returns how many.
  int Absorb(Node* node) {
    if (const auto attention = ReadPixelAttention(node)) return AbsorbAttention(node, *attention);
    if (node->inputs().empty() || node->outputs().size() != 1) return 0;
    if (node->kind() == prim::ListConstruct) return AbsorbConcatenation(node);
    Program& program = *region_.program;
    Value* in = node->input(0);
    if (const auto convolution = ConvolutionNode::Read(node)) {
      channels_.try_emplace(in, convolution->shape.in_channels);
      if (Channels(in) != convolution->shape.in_channels) return 0;
      Define(node->output(), program.Convolve(Id(in), Packed(*convolution)),
             convolution->shape.out_channels);
      return 1;
    }

    const int channels = Channels(in);
    const c10::Symbol kind = node->kind();
    const bool in_place = std::string_view(kind.toUnqualString()).ends_with('_');
    if (channels == 0 || (in_place && !MayOverwrite(in))) return 0;
    Program::Id id = 0;
    if (const auto activation = ReadActivation(node)) {
      id = program.Activate(Operand(in), *activation);
    } else if ((kind == aten::add || kind == aten::add_) && IsInt(Constant(node, 2), 1) &&
               Channels(node->input(1)) == channels) {
      id = program.Add(Operand(in), Operand(node->input(1)));
    } else if (const auto window = ReadMaxPool(node)) {
      id = program.MaxPool(Id(in), *window);
    } else if (const auto factor = ReadUpsampling(node)) {
      id = program.Upsample(Id(in), *factor);
    } else {
      return AbsorbSplit(node);
    }
    Define(node->output(), id, channels);
    return 1;
  }

  int AbsorbAttention(Node* node, const conv::PixelAttention& attention) {
    Program& program = *region_.program;
    const int heads = attention.Heads(Channels(node->input(0)));
    const Program::Id in = Id(node->input(0));
    std::vector<Program::Id> values;
    for (int head = 1; head <= heads; ++head) {
      const int end = head * attention.channels_of_head();
      values.push_back(program.Slice(in, end - attention.width, attention.width));
    }
    Define(node->output(0), program.Attend(in, attention), heads * attention.width);
    Define(node->output(1), program.Concatenate(values), heads * attention.width);
    return 1;
  }

  static bool FeedsOnlyNext(Node* node, c10::Symbol kind) {
    const auto& uses = node->output()->uses();
    return uses.size() == 1 && uses[0].user == node->next() && node->next()->kind() == kind;
  }

  int AbsorbConcatenation(Node* list) {
    if (!FeedsOnlyNext(list, aten::cat) || !IsInt(Constant(list->next(), 1), 1) ||
        std::ranges::any_of(list->inputs(), [&](Value* part) { return Channels(part) == 0; })) {
      return 0;
    }
    std::vector<Program::Id> parts;
    int channels = 0;
    for (Value* part : list->inputs()) {
      parts.push_back(Id(part));
      channels += Channels(part);
    }
    Define(list->next()->output(), region_.program->Concatenate(parts), channels);
    return 2;
  }

  int AbsorbSplit(Node* split) {
    // Parts that leave the region are copies, which must not be told from views of the whole.
    if (!FeedsOnlyNext(split, prim::ListUnpack) || !MayOverwrite(split->input(0))) return 0;
    const std::vector<int64_t> sizes = ReadSplit(split, Channels(split->input(0)));
    if (sizes.size() != split->next()->outputs().size()) return 0;
    int first = 0;
    for (size_t i = 0; i < sizes.size(); ++i) {
      const int size = static_cast<int>(sizes[i]);
      Define(split->next()->output(i), region_.program->Slice(Id(split->input(0)), first, size),
             size);
      first += size;
    }
    return 2;
  }

  void Close(Node* before) {
    if (region_.nodes.empty()) return;
    Region region = std::exchange(region_, {});
    std::vector<Value*> outputs;
    const auto is_outside = [&](const torch::jit::Use& use) {
      return std::ranges::count(region.nodes, use.user) == 0;
    };
    for (Node* node : region.nodes) {
      for (Value* value : node->outputs()) {
        if (std::ranges::none_of(value->uses(), is_outside)) continue;
        outputs.push_back(value);
        region.program->Output(region.ids.at(value));
      }
    }
    region.program->ConvolveBeforeUpsampling();
    region.program->KeepBytesBetweenInt8Layers();

    const auto run = [program = region.program](auto inputs, kernels::Threads& threads,
                                                const RunContext&) {
      std::vector<at::Tensor> tensors;
      const auto allocate = [&](const conv::Extent& extent, int channels) {
        tensors.push_back(at::empty({extent.batch, channels, extent.height, extent.width},
                                    at::kFloat, at::MemoryFormat::ChannelsLast));
        return tensors.back().data_ptr<float>();
      };
      program->Run(inputs, allocate, threads);
      return tensors;
    };
    const auto results =
        InsertFused(before, region.inputs, outputs.size(), {run, region.packed_bytes});
    for (size_t i = 0; i < outputs.size(); ++i) {
      channels_[results[i]] = Channels(outputs[i]);
      outputs[i]->replaceAllUsesWith(results[i]);
    }
    for (auto node = region.nodes.rbegin(); node != region.nodes.rend(); ++node) {
      for (Value* value : (*node)->outputs()) channels_.erase(value);
      (*node)->destroy();
    }
    changed_ = true;
  }

  LayerPacker& packer_;
  Region region_;
  std::unordered_map<Value*, int> channels_;
  std::unordered_set<const conv::Convolution*> counted_;
  bool changed_ = false;
};

}  // namespace

bool FuseConvolutions(const GraphPtr& graph, LayerPacker& packer) {
  RecogniseSilu(*graph);
  Fuser fuser(packer);
  fuser.Fuse(graph->block());
  torch::jit::EliminateDeadCode(graph);  // Lets go of the unpacked weights.
  return fuser.changed();
}

}  // namespace boxserve::fusion
