#include "kernels/conv/convolution.h"

#include <algorithm>
#include <array>
#include <utility>

namespace boxserve::conv {
namespace {

using Shares = std::array<double, 3>;  // What each of three taps adds at one point.
using TapsToPoints = std::array<Shares, winograd::Points(winograd::kTileWidth)>;

constexpr TapsToPoints kAtStrideOne = [] {
  constexpr double a = winograd::kA;
  constexpr double b = winograd::kB;
  constexpr double at_a = 1 / (2 * a * a * (a * a - b * b));
  constexpr double at_b = 1 / (2 * b * b * (b * b - a * a));
  return TapsToPoints{{{1, 0, 0},
                       {at_a, at_a * a, at_a * a * a},
                       {at_a, -at_a * a, at_a * a * a},
                       {at_b, at_b * b, at_b * b * b},
                       {at_b, -at_b * b, at_b * b * b},
                       {0, 0, 1}}};
}();

// The last tap is the second of the outer two, and the middle one stands alone.
constexpr TapsToPoints kAcrossAtStrideTwo = [] {
  TapsToPoints points = kAtStrideOne;
  for (auto& taps : points) taps = {taps[0], 0, taps[1]};
  points.back() = {0, 1, 0};
  return points;
}();

constexpr std::array<Shares, 4> kDownAtStrideTwo = {{{1, 0, 0}, {1, 0, 1}, {0, 0, 1}, {0, 1, 0}}};

int WinogradMatrices(int stride) {
  return winograd::Points(winograd::TileHeight(stride)) * winograd::Points(winograd::kTileWidth);
}

// Column by column, as the inputs' transform leaves them.
void TransformFilter(const float* filter, int stride, float* to, int64_t matrix_stride) {
  using Table = std::span<const Shares>;
  const Table down = stride == 1 ? Table(kAtStrideOne) : Table(kDownAtStrideTwo);
  for (const Shares& gx : stride == 1 ? kAtStrideOne : kAcrossAtStrideTwo) {
    std::array<double, 3> rows;
    for (int y = 0; y < 3; ++y) {
      rows[y] = gx[0] * filter[3 * y] + gx[1] * filter[3 * y + 1] + gx[2] * filter[3 * y + 2];
    }
    for (const Shares& gy : down) {
      *to = static_cast<float>(gy[0] * rows[0] + gy[1] * rows[1] + gy[2] * rows[2]);
      to += matrix_stride;
    }
  }
}

void PackValues(const ConvolutionShape& shape, const float* from, bool for_winograd,
                PackedWeights& packed) {
  const int taps = shape.window.taps();
  const int inputs = shape.in_channels / shape.groups;
  const int stride = shape.window.x.stride;
  const int matrices = for_winograd ? WinogradMatrices(stride) : 1;
  const int64_t matrix = int64_t{packed.depth} * packed.columns;
  float* const values = packed.values.Zeroed(matrices * matrix);
  for (int first = 0; first < shape.out_channels; first += packed.panel) {
    const int width = std::min(packed.panel, packed.columns - first);
    const int outputs = std::min(width, shape.out_channels - first);
    for (int input = 0; input < inputs; ++input) {
      float* row = values + int64_t{first} * packed.depth + int64_t{input} * width;
      // Staged, since dozens of streams a power of two apart would evict each other.
      float* staged = for_winograd ? Scratch(int64_t{matrices} * outputs) : nullptr;
      for (int output = 0; output < outputs; ++output) {
        const float* filter = from + (int64_t{first + output} * inputs + input) * taps;
        if (for_winograd) {
          TransformFilter(filter, stride, staged + output, outputs);
          continue;
        }
        for (int tap = 0; tap < taps; ++tap) {
          row[int64_t{tap} * inputs * width + output] = filter[tap];
        }
      }
      for (int point = 0; for_winograd && point < matrices; ++point) {
        std::copy_n(staged + point * outputs, outputs, row + point * matrix);
      }
    }
  }
}

}  // namespace

bool Convolution::Supports(const ConvolutionShape& shape) {
  if (shape.in_channels < 1 || shape.out_channels < 1) return false;
  for (const Axis& axis : {shape.window.y, shape.window.x}) {
    if (axis.size < 1 || axis.stride < 1 || axis.padding < 0 || axis.dilation < 1) return false;
  }
  return shape.groups == 1 ||
         (shape.groups == shape.in_channels && shape.groups == shape.out_channels &&
          shape.window.taps() <= kMaxDepthwiseTaps);
}

Algorithm Convolution::Choose(const ConvolutionShape& shape) {
  if (shape.groups > 1) return Algorithm::kDepthwise;
  const int stride = shape.window.x.stride;
  const auto fits = [&](const Axis& axis) {
    return axis.size == 3 && axis.stride == stride && stride <= 2 && axis.dilation == 1;
  };
  // With fewer channels the transforms cost more than they save.
  const bool pays = shape.in_channels >= (stride == 1 ? 8 : 32);
  return fits(shape.window.y) && fits(shape.window.x) && pays ? Algorithm::kWinograd
                                                              : Algorithm::kDirect;
}

Convolution::Convolution(const ConvolutionShape& shape, const float* weights, const float* bias,
                         Algorithm algorithm)
    : shape_(shape), algorithm_(algorithm), simd_(CurrentSimd()) {
  const bool for_winograd = algorithm == Algorithm::kWinograd;
  weights_.window = shape.window;
  weights_.depth = shape.in_channels / shape.groups * (for_winograd ? 1 : shape.window.taps());
  weights_.columns = static_cast<int>(RoundUp(shape.out_channels, simd_.lanes));
  weights_.panel = algorithm == Algorithm::kDepthwise
                       ? weights_.columns
                       : std::min(weights_.columns, simd_.panel_width(weights_.columns));
  PackValues(shape, weights, for_winograd, weights_);
  weights_.zeros.Zeroed(std::max(shape.in_channels, weights_.columns));
  weights_.bias.Zeroed(weights_.columns);
  if (bias != nullptr) std::copy_n(bias, shape.out_channels, weights_.bias.data());
}

int64_t Convolution::bytes() const { return weights_.values.size() * int64_t{sizeof(float)}; }

Extent Convolution::Items(const Extent& out) const {
  return algorithm_ == Algorithm::kWinograd ? winograd::Tiles(out, shape_.window.x.stride) : out;
}

std::vector<int64_t> Convolution::ChooseItems(const Extent& out, const PixelMask& wanted) const {
  const Extent items = Items(out);
  const bool tiled = algorithm_ == Algorithm::kWinograd;
  const int height = tiled ? winograd::TileHeight(shape_.window.x.stride) : 1;
  const int width = tiled ? winograd::kTileWidth : 1;
  PixelMask flags(items.pixels());
  for (int64_t pixel = 0; pixel < out.pixels(); ++pixel) {
    if (wanted[pixel] == 0) continue;
    const Position at = Position::Of(pixel, out);
    flags[items.Index(at.image, at.y / height, at.x / width)] = 1;
  }
  std::vector<int64_t> chosen;
  for (int64_t item = 0; item < items.pixels(); ++item) {
    if (flags[item] != 0) chosen.push_back(item);
  }
  return chosen;
}

PixelMask Convolution::Needs(const Extent& in, const PixelMask& wanted) const {
  const Extent out = shape_.window.Output(in);
  const Window reach =
      algorithm_ == Algorithm::kWinograd ? winograd::Reach(shape_.window) : shape_.window;
  PixelMask needed(in.pixels());
  for (const int64_t item : ChooseItems(out, wanted)) {
    const Position at = Position::Of(item, Items(out));
    for (int ty = 0; ty < reach.y.size; ++ty) {
      for (int tx = 0; tx < reach.x.size; ++tx) {
        const int y = reach.y.Input(at.y, ty);
        const int x = reach.x.Input(at.x, tx);
        if (in.Contains(y, x)) needed[in.Index(at.image, y, x)] = 1;
      }
    }
  }
  return needed;
}

bool Convolution::Streams() const {
  constexpr int64_t kCachedWeights = 250000;
  return weights_.values.size() > kCachedWeights;
}

// Every task reads all its weights. While they stay in the second-level cache, tasks are small, so
// that their own data stays close too; once they stream from further away, tasks must be large
// enough to pay for the trip.
int64_t Convolution::MaxItemsPerTask(const Extent& out) const {
  constexpr int64_t kSmallPixels = 48;
  constexpr int64_t kLargePixels = 144;
  constexpr int64_t kSmallTiles = 12;
  const bool streams = Streams();
  if (algorithm_ == Algorithm::kWinograd) {
    // At stride 2 a tile has more inputs.
    return (streams ? winograd::kMostTiles : kSmallTiles) / shape_.window.x.stride;
  }
  if (!IsInt8()) return streams ? kLargePixels : kSmallPixels;
  // A band also holds the rows above and below, which a task of few rows would spend its time on.
  constexpr int64_t kBandRows = 4;
  return std::max(2 * kLargePixels, shape_.window.y.size > 1 ? kBandRows * out.width : 0);
}

// A task that spans two rows must copy its inputs first, so a wide map is cut at the end of each.
int64_t Convolution::DenseBlocks(const Extent& out) const {
  const int64_t most = MaxItemsPerTask(out);
  const bool has_windows = algorithm_ == Algorithm::kDirect && !IsPointwiseFp32();
  if (has_windows && out.width > 2 * most)
    return out.pixels() / out.width * CeilDiv(out.width, most);
  return CeilDiv(Items(out).pixels(), most);
}

auto Convolution::Kernel() const {
  switch (algorithm_) {
    case Algorithm::kDirect: break;
    case Algorithm::kWinograd: return simd_.winograd;
    case Algorithm::kDepthwise: return simd_.depthwise;
    case Algorithm::kInt8Bytes: return simd_.int8_bytes;
    case Algorithm::kInt8Words: return simd_.int8_words;
  }
  return simd_.direct;
}

std::span<const float> Convolution::WeightsToPrefetch() const {
  constexpr int64_t kMostFloats = 600'000;
  return {weights_.values.data(),
          static_cast<size_t>(std::min(weights_.values.size(), kMostFloats))};
}

void Convolution::Run(const FeatureMap& in, const Epilogue& epilogue, const FeatureMap& out,
                      kernels::Threads& threads, const RunOptions& options) const {
  const PixelMask* const wanted = options.wanted;
  std::vector<int64_t> chosen;
  if (wanted != nullptr) chosen = ChooseItems(out.extent, *wanted);
  const int64_t items = wanted != nullptr ? std::ssize(chosen) : Items(out.extent).pixels();
  if (items == 0) return;

  // Threads share out the pixels. Where those are too few they share out the channels, and so the
  // weights, at the price of each preparing the same inputs.
  int64_t blocks =
      wanted != nullptr ? CeilDiv(items, MaxItemsPerTask(out.extent)) : DenseBlocks(out.extent);
  const int64_t panels = CeilDiv(weights_.columns, weights_.panel);
  const int64_t groups = std::min(panels, CeilDiv(threads.thread_count(), blocks));
  blocks = std::min(items, RoundUp(blocks, CeilDiv(threads.thread_count(), groups)));

  const auto run = Kernel();
  const auto column = [&](int64_t group) {
    return std::min(static_cast<int>(panels * group / groups) * weights_.panel, weights_.columns);
  };
  // Each thread will need all of the next layer's weights, so its own tasks share them out.
  const auto later = options.next ? options.next->WeightsToPrefetch() : std::span<const float>();
  const int64_t tasks_of_thread = CeilDiv(blocks * groups, threads.thread_count());
  const size_t piece = later.size() / tasks_of_thread;
  threads.ForEachTask(blocks * groups, [&](int64_t task) {
    thread_local const Convolution* last_run = nullptr;
    const int64_t block = task % blocks;
    const int64_t group = task / blocks;
    run({weights_, in, out, epilogue, wanted != nullptr ? chosen.data() : nullptr,
         items * block / blocks, items * (block + 1) / blocks, column(group), column(group + 1),
         std::exchange(last_run, this) != this || Streams(), options.share,
         later.subspan(task % tasks_of_thread * piece, piece)});
  });
}

}  // namespace boxserve::conv
