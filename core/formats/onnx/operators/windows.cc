// Convolutions and pooling. The usual ones are lowered, and kernels do the other ranks and
// paddings.
#include "core/formats/onnx/operators/windows.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/convolution.h>

#include <algorithm>

#include "core/formats/onnx/operators/operator.h"

namespace boxserve::onnx {
namespace {

// A sliding window. Each list has an entry for each axis after the batch and the channels.
struct Window {
  Window(const Node& node, at::IntArrayRef kernel)
      : sizes(kernel.vec()),
        strides(Read(node, "strides", kernel.size(), 1)),
        dilations(Read(node, "dilations", kernel.size(), 1)),
        auto_pad(node.Text("auto_pad", "NOTSET")) {
    if (sizes.empty() || sizes.size() > 3) throw BadGraph("its window has {} axes", sizes.size());
    RequireWithin(sizes, 1, "kernel_shape");
    const Ints pads = Read(node, "pads", 2 * kernel.size(), 0);
    before.assign(pads.begin(), pads.begin() + rank());
    after.assign(pads.begin() + rank(), pads.end());
  }

  static void RequireWithin(const Ints& values, int64_t least, std::string_view name) {
    constexpr int64_t kMost = 4096;
    const auto fits = [&](int64_t value) { return value >= least && value <= kMost; };
    if (!std::ranges::all_of(values, fits)) throw BadGraph("its {} is out of range", name);
  }

  static Ints Read(const Node& node, std::string_view name, size_t count, int64_t least) {
    Ints values = node.GetOr(name, Ints(count, least));
    if (values.size() != count) throw BadGraph("its {} does not fit its window", name);
    RequireWithin(values, least, name);
    return values;
  }

  int64_t rank() const { return std::ssize(sizes); }
  int64_t Reach(int64_t axis) const { return (sizes[axis] - 1) * dilations[axis] + 1; }
  bool pads_to_fit() const { return auto_pad.starts_with("SAME"); }
  bool IsPlain2d() const { return rank() == 2 && !pads_to_fit() && before == after; }

  void ShareOut(int64_t axis, int64_t padding) {
    const int64_t half = padding >> 1;
    before[axis] = auto_pad == "SAME_UPPER" ? half : padding - half;
    after[axis] = padding - before[axis];
  }

  void FitTo(const at::Tensor& input) {
    if (input.dim() != rank() + 2) throw BadGraph("its window does not fit its input");
    for (int64_t axis = 0; axis < rank() && pads_to_fit(); ++axis) {
      const int64_t length = input.size(axis + 2);
      const int64_t last_start = (length - 1) / strides[axis] * strides[axis];
      ShareOut(axis, std::max<int64_t>(last_start + Reach(axis) - length, 0));
    }
  }

  // In the order that LibTorch pads by.
  static Ints LastAxisFirst(const Ints& starts, const Ints& ends) {
    Ints pads;
    for (size_t axis = starts.size(); axis-- > 0;)
      pads.insert(pads.end(), {starts[axis], ends[axis]});
    return pads;
  }

  at::Tensor Padded(const at::Tensor& input, double value) const {
    return at::constant_pad_nd(input, LastAxisFirst(before, after), value);
  }

  Ints sizes, strides, dilations, before, after;
  std::string auto_pad;
};

Window WindowOfWeights(const Node& node, const at::Tensor& weights) {
  if (weights.dim() < 3 || weights.numel() == 0) throw BadGraph("its weights have no window");
  return {node, weights.sizes().slice(2)};
}

int64_t GroupsOf(const Node& node) {
  const int64_t groups = node.Int("group", 1);
  if (groups < 1 || groups > 1 << 20) throw BadGraph("it has {} groups", groups);
  return groups;
}

Tensors Conv(const Call& call) {
  return {Convolve(call.node, call[0], call[1], call.Has(2) ? call[2] : at::Tensor())};
}

Emitter::Values LowerConv(Emitter& emit) {
  if (emit.Constant(1) == nullptr) return {};
  const Window window = WindowOfWeights(emit.node(), *emit.Constant(1));
  if (window.rank() != 2 || window.pads_to_fit()) return {};
  Emitter::Value input = emit.Input(0);
  if (!window.IsPlain2d()) {
    input = emit.Aten("aten::constant_pad_nd",
                      {input, Window::LastAxisFirst(window.before, window.after)});
  }
  return {emit.Aten("aten::conv2d", {input, emit.Input(1), emit.InputOrNone(2), window.strides,
                                     window.IsPlain2d() ? window.before : Ints{0, 0},
                                     window.dilations, GroupsOf(emit.node())})};
}

// Its padding is what is cut off the whole result.
Tensors ConvTranspose(const Call& call) {
  Window window = WindowOfWeights(call.node, call[1]);
  if (call[0].dim() != call[1].dim()) throw BadGraph("its window does not fit its input");
  const Ints none(window.rank(), 0);
  const at::Tensor whole = at::convolution(call[0], call[1], {}, window.strides, none,
                                           window.dilations, true, none, GroupsOf(call.node));
  const Ints extra = Window::Read(call.node, "output_padding", window.rank(), 0);
  const Ints* shape = call.node.Find<Ints>("output_shape");
  if (shape != nullptr) Window::RequireWithin(*shape, 1, "output_shape");
  for (int64_t axis = 0; axis < window.rank(); ++axis) {
    const int64_t length = whole.size(axis + 2) + extra[axis];
    if (shape != nullptr) {
      const int64_t excess = length - shape->at(shape->size() - window.rank() + axis);
      window.ShareOut(axis, excess);
    } else if (window.pads_to_fit()) {
      window.ShareOut(axis, length - call[0].size(axis + 2) * window.strides[axis]);
    }
    window.before[axis] = -window.before[axis];
    window.after[axis] = extra[axis] - window.after[axis];
  }
  const at::Tensor result = window.Padded(whole, 0);
  return {call.Has(2) ? result.add(call[2].view(Along(1, result.dim()))) : result};
}

Emitter::Values LowerConvTranspose(Emitter& emit) {
  const Node& node = emit.node();
  if (emit.Constant(1) == nullptr || node.attributes.contains("output_shape")) return {};
  const Window window = WindowOfWeights(node, *emit.Constant(1));
  if (!window.IsPlain2d()) return {};
  return {
      emit.Aten("aten::conv_transpose2d",
                {emit.Input(0), emit.Input(1), emit.InputOrNone(2), window.strides, window.before,
                 Window::Read(node, "output_padding", 2, 0), GroupsOf(node), window.dilations})};
}

// Lays out the values under each position of a pooling window along one last axis.
class Pooling {
 public:
  explicit Pooling(const Call& call) : window_(call.node, call.node.Get<Ints>("kernel_shape")) {
    window_.FitTo(call[0]);
    overhang_.resize(window_.rank());
    for (int64_t axis = 0; axis < window_.rank() && call.node.Flag("ceil_mode"); ++axis) {
      const int64_t stride = window_.strides[axis];
      const int64_t unpadded_end = window_.before[axis] + call[0].size(axis + 2);
      const int64_t room = unpadded_end + window_.after[axis] - window_.Reach(axis);
      const int64_t last_start = (room + stride - 1) / stride * stride;
      // A window that would start in the padding is dropped.
      if (last_start < unpadded_end) overhang_[axis] = last_start - room;
    }
  }

  bool is_dilated() const { return std::ranges::max(window_.dilations) > 1; }

  // `overhang` is the value beyond the padding, which only ceil_mode reaches.
  at::Tensor Windows(const at::Tensor& input, double padding, double overhang) const {
    at::Tensor windows =
        at::constant_pad_nd(window_.Padded(input, padding),
                            Window::LastAxisFirst(Ints(window_.rank()), overhang_), overhang);
    for (int64_t axis = 0; axis < window_.rank(); ++axis) {
      windows = windows.unfold(axis + 2, window_.Reach(axis), window_.strides[axis])
                    .slice(-1, 0, window_.Reach(axis), window_.dilations[axis]);
    }
    return windows.contiguous().flatten(-window_.rank());
  }

 private:
  Window window_;
  Ints overhang_;
};

// Each element's offset, with the window's axes in reverse if `column_major`.
at::Tensor OffsetsIn(const at::Tensor& input, bool column_major) {
  Ints order = {0, 1};
  Ints sizes = input.sizes().vec();
  if (column_major) std::reverse(sizes.begin() + 2, sizes.end());
  for (int64_t axis = 2; axis < input.dim(); ++axis) {
    order.push_back(column_major ? input.dim() + 1 - axis : axis);
  }
  return at::arange(input.numel(), input.options().dtype(at::kLong)).view(sizes).permute(order);
}

Tensors MaxPool(const Call& call) {
  const Pooling pooling(call);
  const at::Tensor floats = call[0].is_floating_point() ? call[0] : call[0].to(at::kFloat);
  const auto [values, taps] = pooling.Windows(floats, -HUGE_VAL, -HUGE_VAL).max(-1, true);
  Tensors outputs = {values.squeeze(-1).to(call[0].dtype())};
  if (call.node.outputs.size() > 1) {
    const at::Tensor offsets = OffsetsIn(call[0], call.node.Flag("storage_order"));
    outputs.push_back(pooling.Windows(offsets, -1, -1).gather(-1, taps).squeeze(-1));
  }
  return outputs;
}

Tensors AveragePool(const Call& call) {
  const Pooling pooling(call);
  const at::Tensor ones = call[0].slice(0, 0, 1).slice(1, 0, 1).clone().fill_(1);
  // PyTorch never counts the overhang. It has no dilated pooling, where ONNX's own tests do.
  const double padding = call.node.Flag("count_include_pad") ? 1 : 0;
  const at::Tensor counts = pooling.Windows(ones, padding, pooling.is_dilated() ? padding : 0);
  return {pooling.Windows(call[0], 0, 0).sum(-1).div_(counts.sum(-1))};
}

// The window, if LibTorch's own pooling takes it.
std::optional<Window> PlainPoolingWindow(Emitter& emit) {
  Window window(emit.node(), emit.node().Get<Ints>("kernel_shape"));
  if (!window.IsPlain2d() || window.dilations != Ints{1, 1} || emit.node().outputs.size() > 1 ||
      window.before[0] > window.sizes[0] / 2 || window.before[1] > window.sizes[1] / 2 ||
      !at::isFloatingType(emit.TypeOf(0).value_or(at::kFloat))) {
    return std::nullopt;
  }
  return window;
}

Emitter::Values LowerMaxPool(Emitter& emit) {
  const std::optional<Window> window = PlainPoolingWindow(emit);
  if (!window) return {};
  return {
      emit.Aten("aten::max_pool2d", {emit.Input(0), window->sizes, window->strides, window->before,
                                     window->dilations, emit.node().Flag("ceil_mode")})};
}

Emitter::Values LowerAveragePool(Emitter& emit) {
  const std::optional<Window> window = PlainPoolingWindow(emit);
  if (!window) return {};
  return {emit.Aten("aten::avg_pool2d",
                    {emit.Input(0), window->sizes, window->strides, window->before,
                     emit.node().Flag("ceil_mode"), emit.node().Flag("count_include_pad")})};
}

}  // namespace

at::Tensor Convolve(const Node& node, const at::Tensor& input, const at::Tensor& weights,
                    const at::Tensor& bias) {
  Window window = WindowOfWeights(node, weights);
  window.FitTo(input);
  const Ints none(window.rank(), 0);
  return at::convolution(window.Padded(input, 0), weights, bias, window.strides, none,
                         window.dilations, false, none, GroupsOf(node));
}

std::vector<Operator> WindowOperators() {
  return {
      {.name = "Conv", .kernel = Conv, .lowering = LowerConv, .is_layer = true},
      {"ConvTranspose", ConvTranspose, LowerConvTranspose},
      {.name = "MaxPool", .kernel = MaxPool, .lowering = LowerMaxPool, .is_layer = true},
      {"AveragePool", AveragePool, LowerAveragePool},
  };
}

}  // namespace boxserve::onnx
