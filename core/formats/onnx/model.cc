#include "core/formats/onnx/model.h"

#include <algorithm>
#include <array>
#include <unordered_set>

#include "core/base/text.h"

namespace boxserve::onnx {

std::vector<Graph*> Node::Branches() const {
  std::vector<Graph*> branches;
  for (const auto& [key, attribute] : attributes) {
    if (const auto* graph = std::get_if<std::shared_ptr<Graph>>(&attribute)) {
      branches.push_back(graph->get());
    }
  }
  return branches;
}

std::vector<std::string> Node::Reads() const {
  std::vector<std::string> names = inputs;
  for (const Graph* branch : Branches()) {
    std::unordered_set<std::string> own;
    std::vector<std::string> read = branch->outputs;
    for (const Node& node : branch->nodes) {
      own.insert(node.outputs.begin(), node.outputs.end());
      std::ranges::move(node.Reads(), std::back_inserter(read));
    }
    std::ranges::copy_if(read, std::back_inserter(names), [&](const std::string& one) {
      return !own.contains(one) && !branch->constants.contains(one);
    });
  }
  std::erase(names, "");
  return names;
}

std::string Node::Describe() const {
  return fmt::format("{} {}", op, Quoted(name.empty() && !outputs.empty() ? outputs[0] : name));
}

at::ScalarType ElementType(int64_t code) {
  struct Type {
    std::string_view name;
    std::optional<at::ScalarType> held_as;
  };
  static constexpr auto kByCode = std::to_array<Type>({
      {"undefined"},
      {"float", at::kFloat},
      {"uint8", at::kByte},
      {"int8", at::kChar},
      {"uint16"},
      {"int16", at::kShort},
      {"int32", at::kInt},
      {"int64", at::kLong},
      {"string"},
      {"bool", at::kBool},
      {"float16", at::kHalf},
      {"double", at::kDouble},
      {"uint32"},
      {"uint64"},
      {"complex64"},
      {"complex128"},
      {"bfloat16", at::kBFloat16},
      {"float8e4m3fn"},
      {"float8e4m3fnuz"},
      {"float8e5m2"},
      {"float8e5m2fnuz"},
      {"uint4"},
      {"int4"},
  });
  const Type type = code >= 0 && code < std::ssize(kByCode) ? kByCode[code] : Type{"unknown"};
  if (!type.held_as) throw BadGraph("it holds values of type {}, which are not served", type.name);
  return *type.held_as;
}

at::ScalarType WidenedType(int64_t code) {
  const at::ScalarType type = ElementType(code);
  return at::isReducedFloatingType(type) ? at::kFloat : type;
}

}  // namespace boxserve::onnx
