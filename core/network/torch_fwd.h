#pragma once

#include <memory>

// LibTorch's headers cost many seconds a file, so ours only name its types.
namespace at {
class Tensor;
}

namespace c10 {
struct Device;
struct IValue;
}  // namespace c10

namespace torch::jit {
struct Graph;
struct Module;
}  // namespace torch::jit

namespace boxserve {
using GraphPtr = std::shared_ptr<torch::jit::Graph>;
}
