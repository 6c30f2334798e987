#pragma once

#include "core/families/feeding/feeding.h"

namespace boxserve {

// What a model returned for an input of zeros.
struct BlankRun {
  c10::IValue output;
  std::vector<at::Tensor> tensors;  // At least one.
  Size size;
  int batch = 1;  // More if one image cannot run alone.
};

// Finds a size at which a model runs, so that a family can see whether the model is its own.
class BlankRunner {
 public:
  BlankRunner(const Source& source, const ModelConfig& config,
              SecondInput second = SecondInput::kNone)
      : source_(source), config_(config), second_(second) {}

  // Nothing if the file declares that its size is fixed, or the model fails.
  std::optional<BlankRun> AtFreeSize(Size size);

  // At the size that the YAML asks for, the file's, or the first usual one that runs.
  std::optional<BlankRun> AtOwnSize();

  // Throws FAILED_PRECONDITION if `run` is empty, or is not of the size that the YAML asks for.
  const BlankRun& Require(const std::optional<BlankRun>& run) const;

 private:
  std::optional<BlankRun> At(Size size);

  const Source& source_;
  const ModelConfig& config_;
  SecondInput second_;
  std::string first_failure_;
};

// The position of an output, in a format that names them.
std::optional<size_t> OutputNamed(const Source& source, std::string_view name);

// Whether every value lies from `lowest` to `highest`. NaN does not.
bool AllWithin(const at::Tensor& values, double lowest, double highest);

}  // namespace boxserve
