#pragma once

#include <vector>

#include "core/network/fuse/layer_packer.h"

namespace boxserve {

struct MeasuredLayer {
  CalibratedLayer calibrated;
  conv::ConvolutionShape shape;
  double products = 0;  // Multiplications, over all the photos.
};

// Gathers what each layer's input holds over many photos.
class RangeRecorder {
 public:
  void Add(const fusion::LayerSighting& sighting);

  // In the order in which they run, less any whose input was not finite. Their ranges leave room
  // for photos that were not seen.
  std::vector<MeasuredLayer> Layers() const;

 private:
  struct Record {
    CalibratedLayer WithRoom() const;

    MeasuredLayer seen;
    std::vector<float> usual_lowest;  // The means of each photo's extremes.
    std::vector<float> usual_highest;
    int sightings = 0;
  };

  std::vector<Record> records_;
};

// With each channel cut to `share` of its largest magnitude, which gives up rare values for a finer
// step.
CalibratedLayer Narrowed(CalibratedLayer layer, float share);

}  // namespace boxserve
