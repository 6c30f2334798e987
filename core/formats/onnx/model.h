#pragma once

#include <ATen/core/Tensor.h>

#include <map>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <unordered_map>
#include <variant>
#include <vector>

#include "core/base/error.h"

// An ONNX model as it was read: nodes that name their inputs, and tensors.
namespace boxserve::onnx {

inline constexpr int kOldestOpset = 11;
inline constexpr int kNewestOpset = 22;

using Ints = std::vector<int64_t>;
using Tensors = std::vector<at::Tensor>;

// A graph that breaks ONNX's rules, or asks for what is not served. The text is a clause.
struct BadGraph : std::invalid_argument {
  template <typename... Args>
  explicit BadGraph(fmt::format_string<Args...> format, Args&&... args)
      : std::invalid_argument(fmt::format(format, std::forward<Args>(args)...)) {}
};

struct Graph;

struct Node {
  using Attribute = std::variant<int64_t, double, std::string, Ints, std::vector<double>,
                                 at::Tensor, std::shared_ptr<Graph>>;

  // Null if there is none. Throws BadGraph if it is of another type.
  template <typename T>
  const T* Find(std::string_view attribute) const {
    const auto found = attributes.find(attribute);
    if (found == attributes.end()) return nullptr;
    if (const T* value = std::get_if<T>(&found->second)) return value;
    throw BadGraph("its attribute {} has the wrong type", attribute);
  }

  template <typename T>
  const T& Get(std::string_view attribute) const {
    if (const T* value = Find<T>(attribute)) return *value;
    throw BadGraph("it lacks the attribute {}", attribute);
  }

  template <typename T>
  T GetOr(std::string_view attribute, const T& otherwise) const {
    const T* value = Find<T>(attribute);
    return value != nullptr ? *value : otherwise;
  }

  int64_t Int(std::string_view attribute, int64_t otherwise) const {
    return GetOr(attribute, otherwise);
  }
  bool Flag(std::string_view attribute) const { return Int(attribute, 0) != 0; }
  double Number(std::string_view attribute, double otherwise) const {
    return GetOr(attribute, otherwise);
  }
  std::string Text(std::string_view attribute, const char* otherwise) const {
    return GetOr<std::string>(attribute, otherwise);
  }

  bool HasInput(size_t index) const { return index < inputs.size() && !inputs[index].empty(); }
  std::vector<Graph*> Branches() const;

  // Its inputs, and whatever its branches read from outside themselves.
  std::vector<std::string> Reads() const;

  std::string Describe() const;  // "Conv '/model.0/Conv'"

  std::string op;  // Outside ONNX's own domain it starts with that: "com.microsoft.QLinearAdd".
  std::vector<std::string> inputs;  // An empty name is an optional one that is left out.
  std::vector<std::string> outputs;
  std::map<std::string, Attribute, std::less<>> attributes;
  std::string name;
  int opset = kNewestOpset;
  std::optional<std::pair<float, float>> input_range;  // That its first input was quantised to.
};

struct Port {
  static constexpr int64_t kFree = -1;

  std::string name;
  at::ScalarType type = at::kFloat;
  std::optional<Ints> sizes;  // Unset if even their number is free.
};

struct Graph {
  std::vector<Node> nodes;
  std::unordered_map<std::string, at::Tensor> constants;  // Initializers and Constant nodes.
  std::vector<Port> inputs;
  std::vector<std::string> outputs;
};

struct Model {
  Graph graph;
  std::string producer;
  std::map<std::string, std::string> properties;
  bool had_half_precision = false;  // Every 16-bit float has been widened to fp32.
  int64_t weight_bytes = 0;
};

// The type that holds the elements of one of ONNX's. Throws BadGraph for one that is not served.
at::ScalarType ElementType(int64_t code);

// The same, with fp32 in place of 16-bit floats.
at::ScalarType WidenedType(int64_t code);

}  // namespace boxserve::onnx
