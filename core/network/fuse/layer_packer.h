#pragma once

#include <functional>
#include <memory>

#include "core/api/calibration.h"
#include "core/network/torch_fwd.h"
#include "kernels/conv/convolution.h"

namespace boxserve::fusion {

struct ConvolutionNode;

// Packs the weights of one graph's layers for the kernels, each once however often it is fused.
class LayerPacker {
 public:
  LayerPacker();
  ~LayerPacker();

  // From now on these layers are packed in int8, where this CPU gains by it, and the others in
  // fp32.
  void UseInt8For(Calibration layers);

  std::shared_ptr<const conv::Convolution> Pack(const ConvolutionNode& node);

  // Of the layers that have been asked for since the last UseInt8For.
  struct Counts {
    int layers = 0;
    int in_int8 = 0;
  };
  Counts counts() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// Of weights that are [outputs, inputs] or [outputs, inputs, height, width].
LayerKey KeyOf(const at::Tensor& weights);

// One run of one layer that could run in int8.
struct LayerSighting {
  CalibratedLayer input;
  conv::ConvolutionShape shape;
  int64_t output_pixels = 0;
};

// Has each run of the graph report every such layer, on the thread that runs it.
void ReportLayerInputs(const GraphPtr& graph, const std::function<void(LayerSighting)>& report);

}  // namespace boxserve::fusion
