#include "core/families/geometry.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "core/base/error.h"

namespace boxserve {
namespace {

// Python's round: halves go to the even neighbour.
int RoundToEven(double value) { return static_cast<int>(std::nearbyint(value)); }

int Side(double length) { return std::max(1, static_cast<int>(length)); }

Size FitInto(Size image, Size limit) {
  const double scale = std::min(1.0 * limit.width / image.width, 1.0 * limit.height / image.height);
  return {Side(RoundToEven(image.width * scale)), Side(RoundToEven(image.height * scale))};
}

Size Unresized(Size image) {
  // A ResNet's working memory is hundreds of bytes for each pixel.
  constexpr int64_t kMostPixels = 16'000'000;
  if (image.pixels() <= kMostPixels) return image;
  throw Error(Code::kResourceExhausted,
              "The image has {} pixels, and a model with `min_size: 0` takes at most {}. Send a "
              "smaller one, or give the model a min_size.",
              image.pixels(), kMostPixels);
}

float MapAxis(float position, int offset, int length, int original) {
  const auto scale = static_cast<float>(1.0 * length / original);
  // fmax also turns NaN into 0, which JSON could not carry.
  return std::fmin(std::fmax((position - offset) / scale, 0.0F), static_cast<float>(original));
}

}  // namespace

Size LetterboxShape(Size image, Size limit, int stride) {
  if (stride == 0) return limit;
  const Size fitted = FitInto(image, limit);
  return {fitted.width + (limit.width - fitted.width) % stride,
          fitted.height + (limit.height - fitted.height) % stride};
}

ops::LetterboxWindow LetterboxPlacement(Size image, Size limit, Size shape) {
  const Size fitted = FitInto(image, limit);
  return {fitted, (shape.width - fitted.width) / 2, (shape.height - fitted.height) / 2};
}

ShortestEdge ShortestEdge::At(std::optional<Size> asked) const {
  if (!asked) return *this;
  // A request is bounded by its shorter side, so the longer may be at most twice that.
  const double proportion = std::min(1.0 * max_size / NativeSide(), 2.0);
  const int side = std::min(asked->width, asked->height);
  return side == min_size ? *this : ShortestEdge{side, Side(side * proportion)};
}

Size ShortestEdge::LikeDetectron2(Size image) const {
  if (min_size == 0) return Unresized(image);
  const auto [shorter, longer] = std::minmax(image.width, image.height);
  const double scale = std::min(1.0 * min_size / shorter, 1.0 * max_size / longer);
  return {Side(image.width * scale + 0.5), Side(image.height * scale + 0.5)};
}

Size ShortestEdge::LikeTransformers(Size image) const {
  if (min_size == 0) return Unresized(image);
  const auto [shorter, longer] = std::minmax(image.width, image.height);
  const bool capped = 1.0 * longer / shorter * min_size > max_size;
  const double exact = capped ? 1.0 * max_size * shorter / longer : min_size;
  if (RoundToEven(exact) == shorter) return image;
  const int new_shorter = Side(RoundToEven(exact));
  const int new_longer = Side(exact * longer / shorter);
  return image.width < image.height ? Size{new_shorter, new_longer} : Size{new_longer, new_shorter};
}

std::string ShortestEdge::Describe() const {
  if (min_size == 0) return "Images are not resized";
  return fmt::format("Images are resized to {} px on the shorter side and at most {} on the longer",
                     min_size, max_size);
}

float Mapping::X(float x) const {
  return MapAxis(x, window.left, window.size.width, original.width);
}

float Mapping::Y(float y) const {
  return MapAxis(y, window.top, window.size.height, original.height);
}

Box Mapping::operator()(const float* corners) const {
  return {X(corners[0]), Y(corners[1]), X(corners[2]), Y(corners[3])};
}

}  // namespace boxserve
