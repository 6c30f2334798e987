#include "core/network/fuse/layer_packer.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "core/network/function_nodes.h"
#include "core/network/fuse/fused_nodes.h"
#include "core/network/graph_nodes.h"

namespace boxserve::fusion {
namespace {

std::vector<float> FloatsIn(const at::Tensor& vector) {
  const at::Tensor dense = vector.contiguous();
  return {dense.const_data_ptr<float>(), dense.const_data_ptr<float>() + dense.numel()};
}

}  // namespace

struct LayerPacker::State {
  struct Entry {
    ConvolutionNode node;  // Keeps the addresses in its key from being reused.
    std::optional<LayerKey> key;
    std::shared_ptr<const conv::Convolution> fp32;
    std::shared_ptr<const conv::Convolution> int8;
    conv::InputRange range;  // That `int8` was packed for.
  };

  const CalibratedLayer* CalibrationOf(Entry& entry) const {
    if (calibration.empty()) return nullptr;
    if (!entry.key) entry.key = KeyOf(entry.node.weight);
    const auto found = std::ranges::find_if(
        calibration, [&](const CalibratedLayer& layer) { return layer.key.Matches(*entry.key); });
    return found != calibration.end() ? &*found : nullptr;
  }

  Calibration calibration;
  // Heads use one layer on several levels.
  std::map<std::tuple<const void*, const void*, conv::ConvolutionShape>, Entry> entries;
  std::map<const Entry*, bool> asked_in_int8;
};

LayerPacker::LayerPacker() : state_(std::make_unique<State>()) {}
LayerPacker::~LayerPacker() = default;

void LayerPacker::UseInt8For(Calibration layers) {
  state_->calibration = std::move(layers);
  state_->asked_in_int8.clear();
}

std::shared_ptr<const conv::Convolution> LayerPacker::Pack(const ConvolutionNode& node) {
  const conv::ConvolutionShape& shape = node.shape;
  const void* bias_address = node.bias.defined() ? node.bias.const_data_ptr() : nullptr;
  State::Entry& entry = state_->entries[{node.weight.const_data_ptr(), bias_address, shape}];
  entry.node = node;
  const std::optional<conv::Algorithm> algorithm = conv::Convolution::ChooseInt8(shape);
  const CalibratedLayer* range = algorithm ? state_->CalibrationOf(entry) : nullptr;
  state_->asked_in_int8[&entry] = range != nullptr;
  if (range != nullptr &&
      (range->lowest != entry.range.lowest || range->highest != entry.range.highest)) {
    entry.range = {range->lowest, range->highest, range->mean};
    entry.int8 = nullptr;
  }
  auto& packed = range != nullptr ? entry.int8 : entry.fp32;
  if (packed != nullptr) return packed;

  const at::Tensor weights = node.weight.contiguous();
  const at::Tensor biases = node.bias.defined() ? node.bias.contiguous() : at::Tensor();
  const float* bias = biases.defined() ? biases.const_data_ptr<float>() : nullptr;
  if (range == nullptr) {
    packed = std::make_shared<conv::Convolution>(shape, weights.const_data_ptr<float>(), bias,
                                                 conv::Convolution::Choose(shape));
  } else {
    const conv::Int8Layer rounded(weights.const_data_ptr<float>(), bias, shape.out_channels,
                                  shape.window.taps(), entry.range);
    packed = std::make_shared<conv::Convolution>(shape, rounded, *algorithm);
  }
  return packed;
}

LayerPacker::Counts LayerPacker::counts() const {
  Counts counts;
  for (const auto& [entry, in_int8] : state_->asked_in_int8) {
    ++counts.layers;
    counts.in_int8 += in_int8 ? 1 : 0;
  }
  return counts;
}

// Calibration files hold these, so the arithmetic can never change.
LayerKey KeyOf(const at::Tensor& weights) {
  LayerKey key = {.shape = {1, 1, 1, 1}};
  std::ranges::copy(weights.sizes(), key.shape.begin());
  uint32_t signs = 1;
  for (const double weight : FloatsIn(weights)) {
    signs = signs * 1664525 + 1013904223;
    key.norm += weight * weight;
    key.projection += signs >> 31 != 0 ? weight : -weight;
  }
  key.norm = std::sqrt(key.norm);
  key.projection /= std::sqrt(static_cast<double>(weights.numel()));
  return key;
}

void ReportLayerInputs(const GraphPtr& graph, const std::function<void(LayerSighting)>& report) {
  for (torch::jit::Node* node : AllNodes(graph->block())) {
    const std::optional<ConvolutionNode> convolution = ConvolutionNode::Read(node);
    const std::optional<ConvolutionNode> layer =
        convolution ? convolution : ConvolutionNode::ReadLinear(node);
    if (!layer || layer->shape.groups != 1) continue;
    const auto measure = [report, key = KeyOf(layer->weight), shape = layer->shape,
                          channel_axis = convolution ? 1 : -1](auto inputs, c10::Device,
                                                               const RunContext&) {
      const at::Tensor pixels =
          inputs[0].movedim(channel_axis, -1).reshape({-1, shape.in_channels});
      if (pixels.size(0) > 0) {
        report({{key, FloatsIn(pixels.amin(0)), FloatsIn(pixels.amax(0)), FloatsIn(pixels.mean(0))},
                shape,
                pixels.size(0) / (shape.window.y.stride * shape.window.x.stride)});
      }
      return std::vector{inputs[0]};
    };
    const torch::jit::WithInsertPoint here(node);
    node->replaceInput(0, InsertFunction(*graph, {measure}, std::array{node->input(0)}, 1)[0]);
  }
}

}  // namespace boxserve::fusion
