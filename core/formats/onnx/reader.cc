#include "core/formats/onnx/reader.h"

#include <ATen/ops/empty.h>
#include <fmt/ranges.h>

#include "core/formats/model_file.h"
#include "core/formats/onnx/external_data.h"
#include "core/formats/onnx/wire.h"

namespace boxserve::onnx {
namespace {

constexpr int64_t kMostWeightBytes = int64_t{4} << 30;
constexpr int kMostDimensions = 16;
constexpr int kMostNodes = 100'000;

bool IsOwnDomain(const std::string& domain) { return domain.empty() || domain == "ai.onnx"; }

template <typename Values>
at::Tensor TensorOf(const Values& values) {
  using Element = Values::value_type;
  at::Tensor tensor = at::empty({std::ssize(values)}, c10::CppTypeToScalarType<Element>::value);
  std::ranges::copy(values, tensor.data_ptr<Element>());
  return tensor;
}

// The values of a tensor that lists them one by one, and not as bytes.
at::Tensor ListedValues(const wire::Tensor& tensor, at::ScalarType type) {
  switch (type) {
    case at::kFloat: return TensorOf(tensor.floats());
    case at::kDouble: return TensorOf(tensor.doubles());
    case at::kLong: return TensorOf(tensor.int64s());
    case at::kHalf:
    case at::kBFloat16: return TensorOf(tensor.int32s()).to(at::kShort).view(type);
    default: return TensorOf(tensor.int32s()).to(type);
  }
}

// A Constant node has one attribute, whose name follows from its type.
at::Tensor ValueOfConstant(const Node& node) {
  if (const auto* value = node.Find<int64_t>("value_int")) return TensorOf(Ints{*value})[0];
  if (const auto* values = node.Find<Ints>("value_ints")) return TensorOf(*values);
  if (const auto* value = node.Find<double>("value_float")) {
    return TensorOf(std::vector{*value})[0].to(at::kFloat);
  }
  if (const auto* values = node.Find<std::vector<double>>("value_floats")) {
    return TensorOf(*values).to(at::kFloat);
  }
  if (const auto* tensor = node.Find<at::Tensor>("value")) return *tensor;
  throw BadGraph("its {} holds no dense tensor of numbers", node.Describe());
}

Port ReadPort(const wire::Port& port) {
  if (!port.type().has_tensor()) throw BadGraph("its input {} is no tensor", Quoted(port.name()));
  const wire::TensorType& type = port.type().tensor();
  Port result = {port.name(), WidenedType(type.element())};
  if (!type.has_shape()) return result;
  result.sizes.emplace();
  for (const wire::Dimension& dimension : type.shape().dimensions()) {
    // Some tools write 0 or -1 for a free size.
    result.sizes->push_back(dimension.size() > 0 ? dimension.size() : Port::kFree);
  }
  return result;
}

class Reader {
 public:
  explicit Reader(std::filesystem::path file) : file_(std::move(file)) {}

  Model Read() && {
    wire::Model message = ParseFile(file_);
    ReadOpset(message);
    model_.producer = message.producer();
    for (const wire::Property& property : message.properties()) {
      model_.properties[property.key()] = property.value();
    }
    model_.graph = ReadGraph(message.graph());
    for (const wire::Port& input : message.graph().inputs()) {
      // Older files list their weights among the inputs.
      if (model_.graph.constants.contains(input.name())) continue;
      model_.graph.inputs.push_back(ReadPort(input));
    }
    return std::move(model_);
  }

 private:
  void ReadOpset(const wire::Model& message) {
    const auto own = std::ranges::find_if(message.opsets(), IsOwnDomain, &wire::Opset::domain);
    if (own == message.opsets().end()) {
      RefuseFile(file_, "names no opset, so it is cut short or damaged. Copy or export it again.");
    }
    if (own->version() < kOldestOpset || own->version() > kNewestOpset) {
      RefuseFile(file_,
                 "uses opset {}, and {} to {} are served. Export it with opset 17, or convert it "
                 "with onnx.version_converter.",
                 own->version(), kOldestOpset, kNewestOpset);
    }
    opset_ = static_cast<int>(own->version());
  }

  Graph ReadGraph(const wire::Graph& message) {
    nodes_ += message.nodes_size();
    if (nodes_ > kMostNodes) throw BadGraph("it has over {} nodes", kMostNodes);
    Graph graph;
    const auto define = [&](const std::string& name, at::Tensor value) {
      const bool is_new = graph.constants.emplace(name, std::move(value)).second;
      if (!is_new) throw BadGraph("it defines {} twice", Quoted(name));
    };
    for (const wire::Tensor& tensor : message.initializers()) {
      define(tensor.name(), ReadTensor(tensor));
    }
    for (const wire::Node& entry : message.nodes()) {
      Node node = ReadNode(entry);
      if (node.op == "Constant" && node.outputs.size() == 1) {
        define(node.outputs[0], ValueOfConstant(node));
      } else {
        graph.nodes.push_back(std::move(node));
      }
    }
    for (const wire::Port& output : message.outputs()) graph.outputs.push_back(output.name());
    return graph;
  }

  Node ReadNode(const wire::Node& message) {
    const std::string domain = IsOwnDomain(message.domain()) ? "" : message.domain() + ".";
    Node node = {.op = domain + message.op(),
                 .inputs = {message.inputs().begin(), message.inputs().end()},
                 .outputs = {message.outputs().begin(), message.outputs().end()},
                 .name = message.name(),
                 .opset = opset_};
    while (!node.outputs.empty() && node.outputs.back().empty()) node.outputs.pop_back();
    for (const wire::Attribute& attribute : message.attributes()) {
      if (auto value = ReadAttribute(attribute)) node.attributes[attribute.name()] = *value;
    }
    return node;
  }

  // Nothing for a type that no operator of ours takes.
  std::optional<Node::Attribute> ReadAttribute(const wire::Attribute& message) {
    enum Type { kNumber = 1, kInteger, kText, kTensor, kGraph, kNumbers, kIntegers };
    switch (message.type()) {
      case kNumber: return double{message.number()};
      case kInteger: return message.integer();
      case kText: return message.text();
      case kTensor: return ReadTensor(message.tensor());
      case kGraph: return std::make_shared<Graph>(ReadGraph(message.graph()));
      case kNumbers: return std::vector<double>(message.numbers().begin(), message.numbers().end());
      case kIntegers: return Ints(message.integers().begin(), message.integers().end());
      default: return std::nullopt;
    }
  }

  // Counts the tensor towards the limit on all weights.
  int64_t ClaimBytes(const wire::Tensor& message, at::ScalarType type) {
    auto bytes = static_cast<double>(at::elementSize(type));
    for (const int64_t size : message.sizes()) bytes *= static_cast<double>(size);
    const auto is_size = [](int64_t size) { return size >= 0 && size <= kMostWeightBytes; };
    if (message.sizes_size() > kMostDimensions || !std::ranges::all_of(message.sizes(), is_size) ||
        bytes > static_cast<double>(kMostWeightBytes - model_.weight_bytes)) {
      throw BadGraph("the tensor {} has an impossible shape, or takes its weights over {} GiB",
                     Quoted(message.name()), kMostWeightBytes >> 30);
    }
    model_.weight_bytes += static_cast<int64_t>(bytes);
    return static_cast<int64_t>(bytes);
  }

  at::Tensor ReadTensor(const wire::Tensor& message) {
    const at::ScalarType type = ElementType(message.type());
    const int64_t bytes = ClaimBytes(message, type);
    const Ints sizes(message.sizes().begin(), message.sizes().end());
    const auto require_bytes = [&](size_t held) {
      if (std::cmp_equal(held, bytes)) return;
      throw BadGraph("the tensor {} holds {} bytes, where its shape [{}] needs {}",
                     Quoted(message.name()), held, fmt::join(sizes, ", "), bytes);
    };

    // A byte other than 0 or 1 is no bool.
    const at::ScalarType stored = type == at::kBool ? at::kByte : type;
    at::Tensor tensor;
    if (IsExternal(message)) {
      const ExternalData data(file_, message, bytes);
      tensor = at::empty(sizes, stored);
      data.Read(tensor.data_ptr());
    } else if (message.has_raw()) {
      require_bytes(message.raw().size());
      tensor = at::empty(sizes, stored);
      std::ranges::copy(message.raw(), static_cast<char*>(tensor.data_ptr()));
    } else {
      tensor = ListedValues(message, stored);
      require_bytes(tensor.nbytes());
    }
    model_.had_half_precision |= at::isReducedFloatingType(type);
    return tensor.view(sizes).to(WidenedType(message.type()));
  }

  const std::filesystem::path file_;
  Model model_;
  int opset_ = 0;
  int64_t nodes_ = 0;
};

}  // namespace

Model ReadModel(const std::filesystem::path& file) { return Reader(file).Read(); }

}  // namespace boxserve::onnx
