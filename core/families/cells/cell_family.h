#pragma once

#include "core/families/feeding/feeding.h"

// YOLOX and YuNet, which predict one box for each cell of a few grids, relative to that cell.
namespace boxserve {

inline constexpr int kFinestCell = 8;
inline constexpr int kCoarsestCell = 32;  // Of most. A few YOLOXes add a grid of 64.

// A row of column, row and stride for each cell, from the finest grid to that of `coarsest`.
at::Tensor CellsOf(Size input, int coarsest);

// Reads a head of [batch, cells, 4 + 1 + classes + 2 * landmarks]: a box, an objectness, a score
// for each class that is multiplied by it, and points.
class CellFamily : public FedFamily {
 public:
  std::vector<Reading> Read(const c10::IValue& output, Inputs inputs,
                            ops::Placement* placement) const final;
  Sample SampleOf(const c10::IValue& output, int index) const final;

 protected:
  // `coarsest` is 0 if the head is in pixels already.
  CellFamily(const Feeding& feeding, int batch, int coarsest)
      : FedFamily(feeding, batch), coarsest_(coarsest) {}

  // In fp32, and a copy unless it is in pixels already.
  virtual at::Tensor HeadOf(const c10::IValue& output) const = 0;

 private:
  int FirstLandmark() const { return 5 + spec.class_count; }
  void DecodeInPlace(const at::Tensor& head, Size input) const;
  Detections ToDetections(const at::Tensor& rows, const Input& input) const;

  int coarsest_;
};

}  // namespace boxserve
