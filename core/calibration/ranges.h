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

  // In the order in which they run, less any whose input was not finite.
  std::vector<MeasuredLayer> Layers() const;

 private:
  struct Record {
    MeasuredLayer layer;
    int sightings = 0;
  };

  std::vector<Record> records_;
};

}  // namespace boxserve
