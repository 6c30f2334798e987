#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

// Weights that lie in a file beside the model's.
namespace boxserve::onnx {

namespace wire {
class Tensor;
}

bool IsExternal(const wire::Tensor& tensor);

// The place of a tensor's `bytes`, which is known to be inside a file in the model's folder.
class ExternalData {
 public:
  // Throws FAILED_PRECONDITION, as Read does.
  ExternalData(const std::filesystem::path& model, const wire::Tensor& tensor, int64_t bytes);

  void Read(void* to) const;

 private:
  std::filesystem::path file_;
  int64_t offset_ = 0;
  int64_t bytes_ = 0;
};

// Those that the model names in its own folder, whether or not they are there. Never throws.
std::vector<std::filesystem::path> ExternalFilesOf(const std::filesystem::path& model);

}  // namespace boxserve::onnx
