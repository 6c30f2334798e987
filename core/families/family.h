#pragma once

#include <memory>
#include <vector>

#include "core/api/model_config.h"
#include "core/api/model_info.h"
#include "core/base/error.h"
#include "core/devices/accelerator.h"
#include "core/families/evidence.h"
#include "core/formats/torchscript/script_file.h"
#include "core/runtime/input.h"

namespace boxserve {

// Where a network wants its input.
struct Destination {
  Accelerator* accelerator = nullptr;  // Null for the CPU.
  bool channels_last = false;
};

// How one kind of detector is fed and read. Immutable once recognised, and thread-safe.
class Family {
 public:
  virtual ~Family() = default;

  // Chooses the input's shape, and does whatever needs no device.
  virtual Input Prepare(Image image) const = 0;

  // The arguments of forward, for inputs of one shape.
  virtual std::vector<c10::IValue> Feed(Inputs inputs, const Destination& destination) const = 0;

  // Each input's detections, within its params, in its original's pixels, by falling score.
  virtual std::vector<Detections> Read(const c10::IValue& output, Inputs inputs) const = 0;

  // The part of `output` that belongs to one input, for checks by value.
  virtual Evidence Examine(const c10::IValue& output, int index) const = 0;

  ModelSpec spec;
  int most_inputs = 0;  // In one call, as far as its signature tells. 0 means any number.
};

// Recognises the file, and applies its YAML. Throws FAILED_PRECONDITION.
std::shared_ptr<const Family> RecogniseFamily(ScriptFile& file, const ModelConfig& config);

// Each family's recogniser returns null for a file that is not its own, and throws for one that is
// but cannot be served. `named` says that the YAML or the metadata names this family.
std::unique_ptr<Family> RecogniseTorchvision(ScriptFile& file, const ModelConfig& config,
                                             bool named);
std::unique_ptr<Family> RecogniseDetectron2(ScriptFile& file, const ModelConfig& config,
                                            bool named);
std::unique_ptr<Family> RecogniseDetr(ScriptFile& file, const ModelConfig& config, bool named);
std::unique_ptr<Family> RecogniseYolo(ScriptFile& file, const ModelConfig& config, bool named);

template <typename... Args>
[[noreturn]] void RefuseModel(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(Code::kFailedPrecondition, format, std::forward<Args>(args)...);
}

}  // namespace boxserve
