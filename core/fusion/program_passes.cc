// What improves a program once it is whole.
#include <algorithm>
#include <optional>
#include <utility>

#include "core/fusion/program.h"

namespace boxserve::fusion {

std::vector<Program::Id> Program::ReadersOf(Id id) const {
  std::vector<Id> readers;
  for (Id reader = 0; reader < std::ssize(steps_); ++reader) {
    const Step& step = steps_[reader];
    if (std::ranges::count(step.sources, id) > 0 || step.residual == id || step.coarse == id) {
      readers.push_back(reader);
    }
  }
  return readers;
}

// Returns the map to read in its place.
Program::Id Program::FreeFromConcatenation(Id part) {
  Step& step = steps_[part];
  step.parent = kNone;
  step.offset = 0;
  const bool is_copy = step.kind == Kind::kApply && step.activation == conv::Activation::kNone &&
                       step.residual == kNone;
  if (!is_copy || ReadersOf(part).size() > 1) return part;
  return std::exchange(step, {Kind::kUnused}).sources[0];
}

void Program::ConvolveBeforeUpsampling() {
  for (Id id = 0; id < std::ssize(steps_); ++id) {
    const Step& joined = steps_[id];
    if (joined.kind != Kind::kConcatenate || joined.sources.size() != 2 || IsOutput(id)) continue;
    const bool comes_first = steps_[joined.sources[0]].kind == Kind::kUpsample;
    const Id upsampled = joined.sources[comes_first ? 0 : 1];
    if (steps_[upsampled].kind != Kind::kUpsample || ReadersOf(upsampled).size() > 1) continue;
    const std::vector<Id> readers = ReadersOf(id);
    const auto can_split = [&](Id reader) {
      const Step& step = steps_[reader];
      return step.kind == Kind::kConvolve && step.convolution->IsPointwiseFp32() &&
             step.residual == kNone && step.coarse == kNone;
    };
    if (!std::ranges::all_of(readers, can_split)) continue;

    const Id fine = FreeFromConcatenation(joined.sources[comes_first ? 1 : 0]);
    for (const Id reader : readers) {
      Step& step = steps_[reader];
      step.sources = {fine};
      step.coarse = steps_[upsampled].sources[0];
      step.coarse_factor = steps_[upsampled].factor;
      step.coarse_comes_first = comes_first;
    }
    steps_[upsampled] = steps_[id] = {Kind::kUnused};
  }
}

// Null unless every channel is read in int8, by layers that agree on its scale, and none in fp32.
// Also null for the input and the output of attention, which runs only in fp32.
std::shared_ptr<const conv::ChannelScales> Program::ScalesOfReaders(Id root) const {
  std::vector<std::optional<std::pair<float, float>>> channels(steps_[root].channels);
  for (Id id = 0; id < std::ssize(steps_); ++id) {
    const Step& step = steps_[id];
    if (step.kind == Kind::kAttend) {
      if (Locate(id).root == root || Locate(step.sources[0]).root == root) return nullptr;
    }
    if (step.kind != Kind::kConvolve) continue;
    if (step.coarse != kNone && Locate(step.coarse).root == root) return nullptr;
    const Place place = Locate(step.sources[0]);
    if (place.root != root) continue;
    const conv::ChannelScales* scales = step.convolution->input_scales();
    if (scales == nullptr) return nullptr;
    for (int c = 0; c < step.convolution->shape().in_channels; ++c) {
      const std::pair wanted = {scales->scale[c], scales->zero[c]};
      if (channels[place.offset + c].value_or(wanted) != wanted) return nullptr;
      channels[place.offset + c] = wanted;
    }
  }
  auto scales = std::make_shared<conv::ChannelScales>();
  for (const auto& channel : channels) {
    if (!channel) return nullptr;
    scales->Append(channel->first, channel->second);
  }
  return scales;
}

void Program::KeepBytesBetweenInt8Layers() {
  for (Id id = 0; id < std::ssize(steps_); ++id) {
    const bool is_own = steps_[id].kind != Kind::kInput && !IsOutput(id);
    if (is_own && steps_[id].parent == kNone) steps_[id].byte_scales = ScalesOfReaders(id);
  }
}

}  // namespace boxserve::fusion
