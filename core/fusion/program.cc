#include "core/fusion/program.h"

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "core/fusion/arena.h"

namespace boxserve::fusion {

using conv::Activation;
using conv::Extent;
using conv::FeatureMap;

constexpr const char* kMismatch = "the sizes of feature maps that are joined do not match";

Program::Id Program::Append(Step step) {
  if (step.channels == 0) step.channels = steps_[step.sources[0]].channels;
  steps_.push_back(std::move(step));
  return static_cast<Id>(steps_.size() - 1);
}

Program::Id Program::Copy(Id in) { return Append({.kind = Kind::kApply, .sources = {in}}); }

Program::Place Program::Locate(Id id) const {
  int offset = 0;
  for (; steps_[id].parent != kNone; id = steps_[id].parent) offset += steps_[id].offset;
  return {id, offset};
}

bool Program::IsOutput(Id id) const { return std::ranges::count(outputs_, id) > 0; }

bool Program::HasEpilogue(Operand operand) const {
  const Kind kind = steps_[operand.id].kind;
  return operand.only_use && (kind == Kind::kConvolve || kind == Kind::kApply);
}

Program::Id Program::Input(int channels) {
  return inputs_.emplace_back(Append({.kind = Kind::kInput, .channels = channels}));
}

Program::Id Program::Convolve(Id in, std::shared_ptr<const conv::Convolution> convolution) {
  const conv::ConvolutionShape shape = convolution->shape();
  if (last_convolved_ != kNone) steps_[last_convolved_].next = convolution.get();
  last_convolved_ = static_cast<Id>(steps_.size());
  return Append({.kind = Kind::kConvolve,
                 .channels = shape.out_channels,
                 .sources = {in},
                 .convolution = std::move(convolution),
                 .window = shape.window});
}

Program::Id Program::Activate(Operand in, Activation activation) {
  if (HasEpilogue(in)) {
    Step& step = steps_[in.id];
    if (step.residual == kNone && step.activation == Activation::kNone) {
      step.activation = activation;
      return in.id;
    }
    if (step.residual != kNone && activation == Activation::kRelu) {
      step.final_relu = true;
      return in.id;
    }
  }
  return Append({.kind = Kind::kApply, .sources = {in.id}, .activation = activation});
}

Program::Id Program::Add(Operand a, Operand b) {
  for (const auto& [carrier, other] : {std::pair{a, b}, std::pair{b, a}}) {
    const bool other_is_ready = other.id < carrier.id || steps_[other.id].kind == Kind::kInput;
    if (HasEpilogue(carrier) && other_is_ready && steps_[carrier.id].residual == kNone) {
      steps_[carrier.id].residual = other.id;
      return carrier.id;
    }
  }
  return Append({.kind = Kind::kApply, .sources = {a.id}, .residual = b.id});
}

Program::Id Program::MaxPool(Id in, const conv::Window& window) {
  return Append({.kind = Kind::kMaxPool, .sources = {in}, .window = window});
}

Program::Id Program::Upsample(Id in, int factor) {
  return Append({.kind = Kind::kUpsample, .sources = {in}, .factor = factor});
}

Program::Id Program::Attend(Id in, const conv::PixelAttention& attention) {
  return Append({.kind = Kind::kAttend,
                 .channels = attention.Heads(steps_[in].channels) * attention.width,
                 .sources = {in},
                 .attention = attention});
}

Program::Id Program::Slice(Id in, int first, int channels) {
  return Append(
      {.kind = Kind::kSlice, .channels = channels, .sources = {in}, .parent = in, .offset = first});
}

// How many leading parts make up, in order, the whole of one map that is still free to move.
size_t Program::PartsCoveringRoot(std::span<const Id> parts) const {
  const Id root = Locate(parts[0]).root;
  if (steps_[root].kind == Kind::kInput) return 0;
  int covered = 0;
  for (size_t i = 0; i < parts.size(); ++i) {
    const Place place = Locate(parts[i]);
    if (place.root != root || place.offset != covered) return 0;
    covered += steps_[parts[i]].channels;
    if (covered == steps_[root].channels) return i + 1;
  }
  return 0;
}

Program::Id Program::Concatenate(std::span<const Id> parts) {
  Step whole = {.kind = Kind::kConcatenate};
  while (!parts.empty()) {
    const size_t count = PartsCoveringRoot(parts);
    const Id root = Locate(parts[0]).root;
    const bool moves = count > 0 && std::ranges::count(whole.sources, root) == 0;
    whole.sources.push_back(moves ? root : Copy(parts[0]));
    parts = parts.subspan(moves ? count : 1);
  }
  for (const Id source : whole.sources) {
    steps_[source].parent = static_cast<Id>(steps_.size());
    steps_[source].offset = whole.channels;
    whole.channels += steps_[source].channels;
  }
  return Append(std::move(whole));
}

void Program::Output(Id id) {
  const bool stands_alone =
      steps_[id].parent == kNone && steps_[id].kind != Kind::kInput && !IsOutput(id);
  outputs_.push_back(stands_alone ? id : Copy(id));
}

// Before its residual is added.
Extent Program::OwnExtentOf(const Step& step, std::span<const FeatureMap> maps) {
  const Extent in = maps[step.sources[0]].extent;
  Extent out = step.window.Output(in);
  out.height *= step.factor;
  out.width *= step.factor;
  if (out.height == 0 || out.width == 0) {
    throw std::invalid_argument("a feature map is smaller than the window of the next layer");
  }
  if (std::ranges::any_of(step.sources, [&](Id id) { return maps[id].extent != in; })) {
    throw std::invalid_argument(kMismatch);
  }
  if (step.coarse != kNone) {
    const auto [batch, height, width] = maps[step.coarse].extent;
    if (in != Extent{batch, height * step.coarse_factor, width * step.coarse_factor}) {
      throw std::invalid_argument(kMismatch);
    }
  }
  return out;
}

Extent Program::ExtentOf(const Step& step, std::span<const FeatureMap> maps) {
  const Extent own = OwnExtentOf(step, maps);
  if (step.residual == kNone) return own;
  const auto broadcast = [](int a, int b) {
    if (a != b && a != 1 && b != 1) throw std::invalid_argument(kMismatch);
    return a == 1 ? b : a;
  };
  const Extent other = maps[step.residual].extent;
  return {broadcast(own.batch, other.batch), broadcast(own.height, other.height),
          broadcast(own.width, other.width)};
}

void Program::RunStep(const Step& step, const FeatureMap& in, const conv::Epilogue& epilogue,
                      const FeatureMap& out, kernels::Threads& threads) {
  switch (step.kind) {
    case Kind::kConvolve:
      step.convolution->Run(in, epilogue, out, threads, {.next = step.next});
      break;
    case Kind::kApply: conv::Apply(in, epilogue, out, threads); break;
    case Kind::kMaxPool: conv::MaxPool(in, step.window, out, threads); break;
    case Kind::kUpsample: conv::Upsample(in, out, threads); break;
    case Kind::kAttend: conv::AttendPixels(in, step.attention, out, threads); break;
    default: break;  // Views.
  }
}

void Program::RunWithCoarse(const Step& step, std::span<const FeatureMap> maps,
                            const FeatureMap& out, kernels::Threads& threads) {
  const FeatureMap& coarse = maps[step.coarse];
  const FeatureMap& fine = maps[step.sources[0]];
  const Arena spare(coarse.extent.pixels() * out.channels);
  const FeatureMap sums = {spare.data(), coarse.extent, out.channels, out.channels};
  const conv::Convolution& layer = *step.convolution;
  const conv::Share coarse_share = {step.coarse_comes_first ? 0 : fine.channels};
  const conv::Share fine_share = {step.coarse_comes_first ? coarse.channels : 0, &sums};
  layer.Run(coarse, {}, sums, threads, {.share = coarse_share});
  layer.Run(fine, {step.activation}, out, threads, {.share = fine_share, .next = step.next});
}

// As when a block adds what it has pooled from a whole map to each of its pixels.
void Program::RunBroadcasting(const Step& step, std::span<const FeatureMap> maps,
                              const FeatureMap& out, kernels::Threads& threads) {
  if (out.extent.pixels() == 0) return;
  const int64_t floats = out.extent.pixels() * out.channels;
  const Arena spare(3 * floats);
  const auto slot = [&](int index, const Extent& extent) {
    return FeatureMap{spare.data() + index * floats, extent, out.channels, out.channels};
  };
  const FeatureMap own = slot(0, OwnExtentOf(step, maps));
  RunStep(step, maps[step.sources[0]], {step.activation}, own, threads);
  conv::Upsample(own, slot(1, out.extent), threads);
  conv::Upsample(maps[step.residual], slot(2, out.extent), threads);
  conv::Apply(slot(1, out.extent), {Activation::kNone, slot(2, out.extent), step.final_relu}, out,
              threads);
}

// Gives each map that has no memory yet the lowest offset that is free for as long as it lives,
// and returns the floats needed. This takes microseconds, so no plan is kept.
int64_t Program::PlanArena(std::span<const FeatureMap> maps, std::span<int64_t> offsets) const {
  const Id count = static_cast<Id>(steps_.size());
  std::vector<Id> last_use(count);
  for (Id id = 0; id < count; ++id) {
    const Step& step = steps_[id];
    last_use[Locate(id).root] = id;
    for (const Id source : step.sources) last_use[Locate(source).root] = id;
    for (const Id other : {step.residual, step.coarse}) {
      if (other != kNone) last_use[Locate(other).root] = id;
    }
  }

  struct Block {
    int64_t begin;
    int64_t end;
    Id root;
  };
  std::vector<Block> live;  // By address.
  std::vector<bool> placed(count);
  int64_t total = 0;
  for (Id id = 0; id < count; ++id) {
    const Id root = Locate(id).root;
    if (placed[root] || maps[root].data != nullptr) continue;
    placed[root] = true;
    std::erase_if(live, [&](const Block& block) { return last_use[block.root] < id; });
    const int64_t elements = maps[root].extent.pixels() * maps[root].stride;
    const int64_t floats = conv::CeilDiv(elements, steps_[root].byte_scales ? sizeof(float) : 1);
    const int64_t size = conv::RoundUp(floats, conv::Buffer::kLineFloats);
    int64_t begin = 0;
    auto next = live.begin();
    for (; next != live.end() && next->begin - begin < size; ++next) begin = next->end;
    live.insert(next, {begin, begin + size, root});
    offsets[root] = begin;
    total = std::max(total, begin + size);
  }
  return total;
}

void Program::Run(std::span<const FeatureMap> inputs, const Allocate& allocate,
                  kernels::Threads& threads) const {
  const Id count = static_cast<Id>(steps_.size());
  std::vector<FeatureMap> maps(count);
  for (size_t i = 0; i < inputs_.size(); ++i) {
    if (inputs[i].channels != steps_[inputs_[i]].channels) {
      throw std::invalid_argument("a feature map has other channels than the next layer takes");
    }
    maps[inputs_[i]] = inputs[i];
  }
  for (Id id = 0; id < count; ++id) {
    const Step& step = steps_[id];
    if (step.sources.empty()) continue;
    maps[id] = {nullptr, ExtentOf(step, maps), step.channels, step.channels};
  }
  for (const Id id : outputs_) maps[id].data = allocate(maps[id].extent, maps[id].channels);

  std::vector<int64_t> offsets(count);
  const Arena arena(PlanArena(maps, offsets));
  for (Id id = 0; id < count; ++id) {
    const auto [root, offset] = Locate(id);
    if (const auto& scales = steps_[root].byte_scales) {
      maps[root].bytes = reinterpret_cast<uint8_t*>(arena.data() + offsets[root]);
      maps[root].quantisation = scales->View();
    } else if (maps[root].data == nullptr) {
      maps[root].data = arena.data() + offsets[root];
    }
    maps[id] = maps[root].Slice(offset, steps_[id].channels);
  }

  for (Id id = 0; id < count; ++id) {
    const Step& step = steps_[id];
    if (step.sources.empty()) continue;
    const FeatureMap residual = step.residual != kNone ? maps[step.residual] : FeatureMap{};
    if (step.coarse != kNone) {
      RunWithCoarse(step, maps, maps[id], threads);
    } else if (step.residual != kNone && residual.extent != OwnExtentOf(step, maps)) {
      RunBroadcasting(step, maps, maps[id], threads);
    } else {
      RunStep(step, maps[step.sources[0]], {step.activation, residual, step.final_relu}, maps[id],
              threads);
    }
  }
}

}  // namespace boxserve::fusion
