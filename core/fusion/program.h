#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "kernels/conv/attention.h"
#include "kernels/conv/convolution.h"

namespace boxserve::fusion {

// A piece of a convolutional network, for images of any size. Activations and sums ride on the
// convolution before them, layers write straight into concatenations, and splits are views.
// Build it in the order of execution; after that any number of threads may run it at once.
class Program {
 public:
  using Id = int;  // A feature map.

  struct Operand {
    Id id;
    bool only_use;  // Nothing else reads this map, before or after.
  };

  Id Input(int channels);
  Id Convolve(Id in, std::shared_ptr<const conv::Convolution> convolution);
  Id Activate(Operand in, conv::Activation activation);
  Id Add(Operand a, Operand b);
  Id MaxPool(Id in, const conv::Window& window);
  Id Upsample(Id in, int factor);
  Id Attend(Id in, const conv::PixelAttention& attention);
  Id Slice(Id in, int first, int channels);
  Id Concatenate(std::span<const Id> parts);
  // Call it last. No two outputs share memory.
  void Output(Id id);

  // Call it after the outputs. A 1 x 1 layer over a concatenation with an upsampled map then takes
  // that map's share before it is upsampled, from a quarter of the pixels, and nothing is copied.
  void ConvolveBeforeUpsampling();

  // Call it after that. A map that no layer reads in fp32 is then kept in eight bits.
  void KeepBytesBetweenInt8Layers();

  // Gives dense memory for the next output.
  using Allocate = std::function<float*(const conv::Extent&, int channels)>;

  // Throws std::invalid_argument if the inputs' sizes do not fit the layers.
  void Run(std::span<const conv::FeatureMap> inputs, const Allocate& allocate,
           kernels::Threads& threads) const;

 private:
  static constexpr Id kNone = -1;

  enum class Kind {
    kInput,
    kConvolve,
    kApply,
    kMaxPool,
    kUpsample,
    kAttend,
    kSlice,
    kConcatenate,
    kUnused
  };

  // Step i makes map i.
  struct Step {
    Kind kind;
    int channels = 0;
    std::vector<Id> sources;
    std::shared_ptr<const conv::Convolution> convolution;
    const conv::Convolution* next = nullptr;  // The one that runs after it.
    conv::Window window;
    int factor = 1;
    conv::PixelAttention attention;
    Id coarse = kNone;  // Upsampled by `coarse_factor`, it gives the layer's other channels.
    int coarse_factor = 1;
    bool coarse_comes_first = false;
    conv::Activation activation = conv::Activation::kNone;
    Id residual = kNone;
    bool final_relu = false;
    Id parent = kNone;  // The wider map that this one lies in, if any, and where.
    int offset = 0;
    std::shared_ptr<const conv::ChannelScales> byte_scales;  // Of a root that holds bytes.
  };

  struct Place {
    Id root;
    int offset;
  };

  Id Append(Step step);
  Id Copy(Id in);
  Place Locate(Id id) const;
  bool HasEpilogue(Operand operand) const;
  size_t PartsCoveringRoot(std::span<const Id> parts) const;
  std::vector<Id> ReadersOf(Id id) const;
  bool IsOutput(Id id) const;
  Id FreeFromConcatenation(Id part);
  std::shared_ptr<const conv::ChannelScales> ScalesOfReaders(Id root) const;
  static conv::Extent OwnExtentOf(const Step& step, std::span<const conv::FeatureMap> maps);
  static conv::Extent ExtentOf(const Step& step, std::span<const conv::FeatureMap> maps);
  static void RunStep(const Step& step, const conv::FeatureMap& in, const conv::Epilogue& epilogue,
                      const conv::FeatureMap& out, kernels::Threads& threads);
  static void RunWithCoarse(const Step& step, std::span<const conv::FeatureMap> maps,
                            const conv::FeatureMap& out, kernels::Threads& threads);
  static void RunBroadcasting(const Step& step, std::span<const conv::FeatureMap> maps,
                              const conv::FeatureMap& out, kernels::Threads& threads);
  int64_t PlanArena(std::span<const conv::FeatureMap> maps, std::span<int64_t> offsets) const;

  std::vector<Step> steps_;
  Id last_convolved_ = kNone;
  std::vector<Id> inputs_;
  std::vector<Id> outputs_;
};

}  // namespace boxserve::fusion
