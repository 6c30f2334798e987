#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "core/api/model_config.h"
#include "core/api/model_info.h"
#include "core/base/error.h"
#include "core/devices/accelerator.h"
#include "core/families/probe.h"
#include "core/formats/source.h"
#include "core/runtime/input.h"

namespace boxserve {

// Where and how a network wants one batch.
struct Destination {
  Accelerator* accelerator = nullptr;  // Null for the CPU.
  bool channels_last = false;
  ops::Placement* placement = nullptr;
  int batch_size = 1;  // No less than the number of inputs. The rest is padding.
};

// One input's results, with nothing left on the device.
struct Reading {
  Found found;
  // Masks are slow to rasterise, and need no GPU, so they are left for afterwards. May be null.
  std::function<void(Detections&)> add_masks;
};

// How one kind of detector is fed and read. Immutable once recognised, and thread-safe.
class Family {
 public:
  virtual ~Family() = default;

  // The size at which the network sees an image of this size.
  virtual Size NetworkSize(Size image, const DetectParams& params) const = 0;

  // Chooses the input's shape, and does whatever needs no device.
  virtual Input Prepare(Image image, const DetectParams& params) const = 0;

  // The arguments of forward, for inputs of one shape.
  virtual std::vector<c10::IValue> Feed(Inputs inputs, const Destination& destination) const = 0;

  // Each input's detections, within its params, in its original's pixels, by falling score.
  virtual std::vector<Reading> Read(const c10::IValue& output, Inputs inputs,
                                    ops::Placement* placement) const = 0;

  // The part of `output` that belongs to one input, for checks by value.
  virtual Sample SampleOf(const c10::IValue& output, int index) const = 0;

  ModelSpec spec;
  int most_inputs = 0;  // In one call, as far as its signature tells. 0 means any number.
  int least_batch = 1;  // More if a batch size is baked in.
  bool has_background_class = false;  // Class 0 is no object.
};

// Recognises the file, and applies its YAML. Throws FAILED_PRECONDITION.
std::shared_ptr<const Family> RecogniseFamily(Source& source, const ModelConfig& config);

// A family's recogniser returns null for a file that is not its own, and throws for one that is but
// cannot be served. `named` says that the YAML or the metadata names this family.
using Recogniser = std::unique_ptr<Family>(Source& source, const ModelConfig& config, bool named);
Recogniser RecogniseTorchvision;
Recogniser RecogniseDetectron2;
Recogniser RecogniseDetr;
Recogniser RecogniseYunet;
Recogniser RecogniseYolox;
Recogniser RecogniseYolo;

template <typename... Args>
[[noreturn]] void RefuseModel(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(Code::kFailedPrecondition, format, std::forward<Args>(args)...);
}

}  // namespace boxserve
