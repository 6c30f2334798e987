#pragma once

#include <array>

#include "core/families/geometry.h"
#include "core/families/tensors.h"

namespace boxserve {

// What a network takes besides its images.
enum class SecondInput {
  kNone,
  kPixelMask,   // Which pixels are not padding.
  kImageSizes,  // What it should multiply its boxes by. It is given kNominalSide for every side.
};

// One side for both axes, so that it does not matter whether the width or the height comes first.
inline constexpr int kNominalSide = 1000;

std::vector<c10::IValue> ArgumentsFor(const at::Tensor& batch, SecondInput second);

// How an image becomes a network's input.
struct Feeding {
  enum class Fit {
    kShortestEdge,     // By `edges`.
    kStretch,          // To `size`.
    kTopLeft,          // Scaled to fit `size`, and padded with 114.
    kTopLeftShrinking  // Scaled only if it is larger than `size`, and padded with 0.
  };
  // Each is bilinear. Pillow's antialiases, and PyTorch's does not round to bytes.
  enum class Filter { kPillow, kOpenCv, kPyTorch };

  // Takes over what the file says, and then its YAML. Throws FAILED_PRECONDITION.
  void SetValues(const Metadata& metadata, const ModelConfig& config);

  std::string Describe() const;

  Fit fit = Fit::kStretch;
  Filter filter = Filter::kOpenCv;  // The others are only for the fits that do not pad.
  Size size;
  ShortestEdge edges;
  int pad_to = 0;  // If it is not 0, padding ends at a multiple of this, and not at `size`.
  SecondInput second_input = SecondInput::kNone;

  // A channel's value is (byte * scale - mean) / deviation, in the order of `color`.
  Color color = Color::kRgb;
  double scale = 1.0 / 255;
  std::array<float, 3> mean = {0, 0, 0};
  std::array<float, 3> deviation = {1, 1, 1};
};

// A family whose input a Feeding describes.
class FedFamily : public Family {
 public:
  Size NetworkSize(Size image) const final;
  Input Prepare(Image image) const final;
  std::vector<c10::IValue> Feed(Inputs inputs, const Destination& destination) const final;

 protected:
  // Starts `spec` with the sizes. `batch` is the smallest that the network runs.
  FedFamily(const Feeding& feeding, int batch);

  // What the image was multiplied by, in the fits that pad.
  double RatioFor(Size image) const;

 private:
  Size ResizedSize(Size image) const;
  void FillWithResized(Inputs inputs, const Destination& destination,
                       const at::Tensor& batch) const;
  void ResizeInto(Inputs inputs, const Destination& destination, const at::Tensor& batch) const;
  void InterpolateInto(Inputs inputs, const Destination& destination,
                       const at::Tensor& batch) const;
  void Normalise(const at::Tensor& planes, double bytes_per_unit) const;

  Feeding feeding_;
};

}  // namespace boxserve
