#include "core/families/feeding/feeding.h"

#include <ATen/ops/empty.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "core/image/resize.h"

namespace boxserve {
namespace {

bool AllEqual(const std::array<float, 3>& values) {
  return std::ranges::count(values, values[0]) == 3;
}

int RoundedUp(int length, int step) { return (length + step - 1) / step * step; }

// The two pixels along one axis that a resized one lies between.
struct Neighbours {
  Neighbours(int at, int from, int to) {
    const double centre = std::max((at + 0.5) * from / to - 0.5, 0.0);
    first = static_cast<int64_t>(centre);
    second = std::min<int64_t>(first + 1, from - 1);
    weight = static_cast<float>(centre - static_cast<double>(first));
  }

  float Mix(float a, float b) const { return a + (b - a) * weight; }

  int64_t first = 0, second = 0;
  float weight = 0;
};

// fp32 [height, width, 3]. PyTorch's own would need the whole of a large image as floats.
at::Tensor Interpolated(const Image& image, Size size) {
  const Size own = image.size;
  std::vector<Neighbours> columns;
  columns.reserve(size.width);
  for (int x = 0; x < size.width; ++x) columns.emplace_back(x, own.width, size.width);
  const at::Tensor result = at::empty({size.height, size.width, 3}, at::kFloat);
  float* next = result.data_ptr<float>();
  for (int y = 0; y < size.height; ++y) {
    const Neighbours rows(y, own.height, size.height);
    const uint8_t* upper = &image.rgb[rows.first * own.width * 3];
    const uint8_t* lower = &image.rgb[rows.second * own.width * 3];
    for (const Neighbours& x : columns) {
      for (int c = 0; c < 3; ++c) {
        *next++ = rows.Mix(x.Mix(upper[3 * x.first + c], upper[3 * x.second + c]),
                           x.Mix(lower[3 * x.first + c], lower[3 * x.second + c]));
      }
    }
  }
  return result;
}

}  // namespace

std::vector<c10::IValue> ArgumentsFor(const at::Tensor& batch, SecondInput second) {
  switch (second) {
    case SecondInput::kNone: break;
    case SecondInput::kPixelMask:
      return {batch, batch.new_ones({batch.size(0), batch.size(2), batch.size(3)}, at::kLong)};
    case SecondInput::kImageSizes:
      return {batch, batch.new_full({batch.size(0), 2}, kNominalSide, at::kLong)};
  }
  return {batch};
}

void Feeding::SetValues(const Metadata& metadata, const ModelConfig& config) {
  color = config.color.value_or(color);
  scale = config.scale.value_or(metadata.scale.value_or(scale));
  mean = config.mean.value_or(metadata.mean.value_or(mean));
  deviation = config.deviation.value_or(metadata.deviation.value_or(deviation));
  if (!config.scale && !config.mean) return;

  // Libraries give a mean either in bytes or in fractions, and one passes for the other.
  const double white = 255 * scale;
  const auto fits = [&](float one) { return one == 0 || (one > white / 100 && one <= white); };
  if (std::ranges::all_of(mean, fits)) return;
  RefuseModel(
      "The mean is [{}], but the scale gives values from 0 to {:.4g}. Put both in the model's "
      "YAML: `scale: 1/255` goes with a `mean` such as 0.485, and `scale: 1` with one such as "
      "123.7 "
      "or 0.",
      fmt::join(mean, ", "), white);
}

std::string Feeding::Describe() const {
  const std::string sides = fmt::format("{} x {}", size.width, size.height);
  std::string sizing;
  switch (fit) {
    case Fit::kShortestEdge: sizing = edges.Describe(); break;
    case Fit::kStretch: sizing = "Images are stretched to " + sides; break;
    case Fit::kTopLeft: sizing = "Images are fitted into the top left of " + sides; break;
    case Fit::kTopLeftShrinking: sizing = "Images are shrunk only if they exceed " + sides; break;
  }
  const bool plain = mean == Feeding().mean && deviation == Feeding().deviation;
  return fmt::format("{}, as {} from 0 to {:.4g}{}.", sizing, color == Color::kBgr ? "BGR" : "RGB",
                     255 * scale,
                     plain ? ""
                           : fmt::format(", and normalised by mean [{}] and std [{}]",
                                         fmt::join(mean, ", "), fmt::join(deviation, ", ")));
}

FedFamily::FedFamily(const Feeding& feeding, int batch) : feeding_(feeding) {
  const bool by_edges = feeding.fit == Feeding::Fit::kShortestEdge;
  spec = {.input_size = by_edges ? Size() : feeding.size,
          .native_side = by_edges ? feeding.edges.NativeSide()
                                  : std::min(feeding.size.width, feeding.size.height),
          .dynamic_size = by_edges || feeding.pad_to > 0,
          .notes = {feeding.Describe()}};
  if (batch == 1) return;
  most_inputs = least_batch = batch;
  spec.notes.push_back(fmt::format("Smaller batches are padded to the {} baked in.", batch));
}

double FedFamily::RatioFor(Size image) const {
  const Size limit = feeding_.size;
  const double ratio = std::min(1.0 * limit.width / image.width, 1.0 * limit.height / image.height);
  return feeding_.fit == Feeding::Fit::kTopLeftShrinking ? std::min(ratio, 1.0) : ratio;
}

Size FedFamily::ResizedSize(Size image) const {
  if (feeding_.fit == Feeding::Fit::kShortestEdge) return feeding_.edges.LikeTransformers(image);
  if (feeding_.fit == Feeding::Fit::kStretch) return feeding_.size;
  // YOLOX truncates where Ultralytics rounds.
  const double ratio = RatioFor(image);
  return {std::max(static_cast<int>(image.width * ratio), 1),
          std::max(static_cast<int>(image.height * ratio), 1)};
}

Size FedFamily::NetworkSize(Size image) const {
  const Size resized = ResizedSize(image);
  if (feeding_.fit == Feeding::Fit::kShortestEdge) return resized;
  if (feeding_.pad_to == 0) return feeding_.size;
  return {RoundedUp(resized.width, feeding_.pad_to), RoundedUp(resized.height, feeding_.pad_to)};
}

Input FedFamily::Prepare(Image image) const {
  const Size size = image.size;
  const Size shape = NetworkSize(size);
  if (feeding_.filter == Feeding::Filter::kPillow) image = ResizeLikePillow(image, shape);
  return {.image = std::move(image), .original = size, .shape = shape};
}

std::vector<c10::IValue> FedFamily::Feed(Inputs inputs, const Destination& destination) const {
  const at::Tensor batch = EmptyBatch(destination, std::ssize(inputs), inputs[0]->shape);
  switch (feeding_.filter) {
    case Feeding::Filter::kPillow: FillWithResized(inputs, destination, batch); break;
    case Feeding::Filter::kOpenCv: ResizeInto(inputs, destination, batch); break;
    case Feeding::Filter::kPyTorch: InterpolateInto(inputs, destination, batch); break;
  }
  return ArgumentsFor(batch, feeding_.second_input);
}

void FedFamily::FillWithResized(Inputs inputs, const Destination& destination,
                                const at::Tensor& batch) const {
  const std::vector<at::Tensor> pixels = PixelsAt(destination, inputs);
  for (int64_t i = 0; i < std::ssize(inputs); ++i) {
    const at::Tensor planes = Planes(pixels[i], feeding_.color);
    Normalise(planes, 1);
    batch[i].copy_(planes);
  }
}

void FedFamily::ResizeInto(Inputs inputs, const Destination& destination,
                           const at::Tensor& batch) const {
  std::vector<at::Tensor> uploads;
  for (int64_t i = 0; i < std::ssize(inputs); ++i) {
    const Size window = ResizedSize(inputs[i]->image.size);
    const at::Tensor planes = batch[i];
    LetterboxAt(destination, inputs[i]->image, {window}, feeding_.color, planes, uploads);
    if (feeding_.fit == Feeding::Fit::kTopLeftShrinking) {
      planes.slice(1, window.height).zero_();
      planes.slice(2, window.width).zero_();
    }
    Normalise(planes, 255);
  }
}

void FedFamily::InterpolateInto(Inputs inputs, const Destination& destination,
                                const at::Tensor& batch) const {
  std::vector<at::Tensor> uploads;
  for (int64_t i = 0; i < std::ssize(inputs); ++i) {
    at::Tensor planes = Planes(Interpolated(inputs[i]->image, inputs[i]->shape), feeding_.color);
    Normalise(planes, 1);
    if (destination.accelerator != nullptr) {
      planes = uploads.emplace_back(destination.accelerator->Upload(planes));
    }
    batch[i].copy_(planes);
  }
}

void FedFamily::Normalise(const at::Tensor& planes, double bytes_per_unit) const {
  const double scale = feeding_.scale * bytes_per_unit;
  const auto apply = [&](const at::Tensor& values, int channel) {
    const auto shift = static_cast<float>(feeding_.mean.at(channel) / scale);
    const auto divisor = static_cast<float>(feeding_.deviation.at(channel) / scale);
    if (shift != 0) values.sub_(shift);
    if (divisor != 1) values.div_(divisor);
  };
  if (AllEqual(feeding_.mean) && AllEqual(feeding_.deviation)) {
    apply(planes, 0);
  } else {
    for (int channel = 0; channel < 3; ++channel) apply(planes[channel], channel);
  }
}

}  // namespace boxserve
