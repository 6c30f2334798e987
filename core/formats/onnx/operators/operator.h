#pragma once

#include <ATen/core/ivalue.h>

#include <span>
#include <string_view>

#include "core/formats/onnx/model.h"
#include "core/ops/placement.h"

namespace torch::jit {
struct Value;
}

// ONNX's operators. Each has a lowering, a kernel, or both.
namespace boxserve::onnx {

// A node while it runs.
struct Call {
  bool Has(size_t index) const { return index < inputs.size() && inputs[index].defined(); }

  // These throw BadGraph if the input is left out. All but the first are for host inputs.
  const at::Tensor& operator[](size_t index) const;
  Ints Integers(size_t index) const;
  Ints Sizes(size_t index) const;  // Small enough that sums of a few cannot overflow.
  double Number(size_t index) const { return (*this)[index].item<double>(); }

  // Later opsets made inputs of many attributes.
  std::optional<Ints> InputOrAttribute(size_t index, std::string_view attribute) const;

  const Node& node;
  std::span<const at::Tensor> inputs;
  c10::Device device;  // Of every input but the host inputs, and of the outputs.
  ops::Placement* placement;
};

// Does a node's work with LibTorch's functions, whatever the shapes of its inputs.
using Kernel = Tensors (*)(const Call&);

// A node while it is written into LibTorch's graph.
class Emitter {
 public:
  using Value = torch::jit::Value*;
  using Values = std::vector<Value>;

  struct Argument {
    Argument(Value value) : value(value) {}
    template <typename T>
    Argument(T constant) : constant(std::move(constant)) {}

    Value value = nullptr;
    c10::IValue constant;
  };

  virtual ~Emitter() = default;

  virtual const Node& node() const = 0;

  // Throws BadGraph if it is left out.
  virtual Value Input(size_t index) = 0;
  Argument InputOrNone(size_t index);

  // Null, or nothing, unless it is known while loading.
  virtual const at::Tensor* Constant(size_t index) const = 0;
  std::optional<Ints> ConstantInts(size_t index) const;
  std::optional<double> ConstantFloat(size_t index) const;  // Of no dimensions.
  virtual std::optional<at::ScalarType> TypeOf(size_t index) const = 0;

  // Calls one of LibTorch's operators, such as "aten::relu". The second passes all the inputs
  // as a list, after the arguments `before` and ahead of those `after`.
  virtual Value Aten(const char* op, const std::vector<Argument>& arguments) = 0;
  virtual Value AtenOnList(const char* op, const std::vector<Argument>& before,
                           const std::vector<Argument>& after) = 0;

  // The tensors of a list, one for each output.
  virtual Values Unpack(Value list) = 0;

  // Whether `result` is what `op` makes of `operand`.
  virtual bool IsResultOf(Value result, std::string_view op, Value operand) const = 0;
};

// Writes a node as LibTorch's own operators, which is how fusion and a GPU's precisions find it.
// It returns nothing to leave this node to the kernel.
using Lowering = Emitter::Values (*)(Emitter&);

struct Operator {
  std::string_view name;
  Kernel kernel = nullptr;
  Lowering lowering = nullptr;

  // Bits for the inputs whose values the CPU reads: shapes, axes, limits.
  uint32_t host_inputs = 0;
  bool is_layer = false;      // The CPU may fuse it with a convolution.
  bool changes_type = false;  // Its first output may not have the type of its first input.

  bool ReadsOnHost(size_t input) const { return input < 32 && (host_inputs >> input & 1) != 0; }
};

template <size_t... kIndices>
inline constexpr uint32_t kInputs = (0U | ... | (1U << kIndices));

// Null if there is none.
const Operator* FindOperator(std::string_view name);
std::vector<std::string_view> OperatorNames();

// Each is the table at the end of one file.
std::vector<Operator> DetectionOperators();
std::vector<Operator> ElementwiseOperators();
std::vector<Operator> IndexingOperators();
std::vector<Operator> LinearOperators();
std::vector<Operator> QuantisingOperators();
std::vector<Operator> ReducingOperators();
std::vector<Operator> ResamplingOperators();
std::vector<Operator> ShapeOperators();
std::vector<Operator> WindowOperators();

// An axis that may count from the end, as one that counts from the start. Throws BadGraph.
int64_t AxisOf(int64_t axis, int64_t rank);

// The shape that lays a vector along one axis of a tensor of `rank` dimensions.
Ints Along(int64_t axis, int64_t rank);

// Copies a small tensor from the CPU without waiting for the work that the device has queued.
at::Tensor Upload(const at::Tensor& tensor, c10::Device device);

}  // namespace boxserve::onnx
