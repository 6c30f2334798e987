#include "core/formats/torchscript/script_facts.h"

#include <fmt/ranges.h>
#include <torch/csrc/jit/api/module.h>

#include <climits>
#include <map>
#include <ranges>

#include "core/formats/torchscript/oriented_facts.h"
#include "core/network/graph_nodes.h"

namespace boxserve {
namespace {

namespace jit = torch::jit;

template <typename Kind>
Kind KindOf(const std::string& type, const std::map<std::string, Kind>& kinds) {
  const auto found = kinds.find(type);
  return found != kinds.end() ? found->second : Kind::kOther;
}

// A qualified name is "__torch__", the module, perhaps "___torch_mangle_N", and the class.
std::string ModuleOf(const c10::QualifiedName& name) {
  std::vector<std::string> parts(name.atoms().begin(), name.atoms().end() - 1);
  std::erase_if(parts, [](const std::string& part) {
    return part == "__torch__" || part.starts_with("___torch_mangle");
  });
  return fmt::format("{}", fmt::join(parts, "."));
}

// Keeps what it had unless the argument is a constant float.
void ReadFloat(const jit::Node* node, std::string_view name, std::optional<double>& into) {
  const std::optional<c10::IValue> value = ConstantArgument(node, name);
  if (value && value->isDouble()) into = value->toDouble();
}

// Whether `value` is what NMS keeps, perhaps out of a branch that skips it for no boxes.
bool ComesFromNms(const jit::Value* value) {
  const jit::Node* node = value->node();
  if (node->kind() != c10::prim::If) return IsOneOf(node, {"torchvision::nms"});
  return std::ranges::any_of(node->blocks(), [&](const jit::Block* branch) {
    return ComesFromNms(branch->outputs()[value->offset()]);
  });
}

// The N in `nms(...)[:N]`.
std::optional<int> SliceOfKept(const jit::Node* node) {
  if (node->kind() != c10::aten::slice || !ComesFromNms(node->input(0))) return std::nullopt;
  const std::optional<c10::IValue> end = ConstantArgument(node, "end");
  if (!end || !end->isInt() || end->toInt() < 1 || end->toInt() > INT_MAX) return std::nullopt;
  return static_cast<int>(end->toInt());
}

std::optional<int> ClassesOfSoftmax(const jit::Node* node) {
  if (!IsOneOf(node, {"aten::softmax"})) return std::nullopt;
  const jit::Node* layer = node->input(0)->node();
  if (!IsOneOf(layer, {"aten::linear"})) return std::nullopt;
  const std::optional<c10::IValue> weight = ConstantArgument(layer, "weight");
  if (!weight || !weight->isTensor()) return std::nullopt;
  return static_cast<int>(weight->toTensor().size(0));
}

bool IsTrue(const std::optional<c10::IValue>& value) {
  return value && value->isBool() && value->toBool();
}

}  // namespace

Signature ReadSignature(const jit::Module& module) {
  using Takes = Signature::Takes;
  using Gives = Signature::Gives;
  const c10::FunctionSchema& schema = module.get_method("forward").function().getSchema();
  std::vector<std::string> required;
  for (const c10::Argument& argument : schema.arguments() | std::views::drop(1)) {
    if (!argument.default_value()) required.push_back(argument.type()->annotation_str());
  }
  const std::string takes = fmt::format("{}", fmt::join(required, ", "));
  const std::string gives = schema.returns().at(0).type()->annotation_str();
  return {KindOf<Takes>(takes, {{"Tensor", Takes::kTensor},
                                {"Tensor, Tensor", Takes::kTwoTensors},
                                {"List[Tensor]", Takes::kTensorList},
                                {"Tuple[Tensor, Tensor]", Takes::kTensorPair},
                                {"List[Dict[str, Tensor]]", Takes::kRecordList},
                                {"Tuple[Dict[str, Tensor]]", Takes::kRecordTuple}}),
          KindOf<Gives>(gives, {{"Tensor", Gives::kTensor},
                                {"List[Dict[str, Tensor]]", Gives::kRecordList},
                                {"Tuple[Dict[str, Tensor], List[Dict[str, Tensor]]]",
                                 Gives::kLossesAndRecordList}}),
          fmt::format("forward({}) -> {}", takes, gives)};
}

GraphFacts ReadFacts(const jit::Module& module, const GraphPtr& graph) {
  GraphFacts facts = {.root_class = module.type()->name()->name()};
  for (const jit::Module& part : module.modules()) {
    facts.classes.insert(part.type()->name()->name());
    facts.modules.insert(ModuleOf(*part.type()->name()));
  }
  for (const jit::Node* node : AllNodes(graph->block())) {
    facts.calls_top_k |= IsOneOf(node, {"aten::topk"});
    facts.calls_roi_align |= IsOneOf(node, {"torchvision::roi_align", "_caffe2::RoIAlign"});
    if (IsOneOf(node, {"aten::gt"})) ReadFloat(node, "other", facts.score_threshold);
    if (const auto classes = ClassesOfSoftmax(node)) facts.softmax_classes = classes;
    if (const auto most = SliceOfKept(node)) facts.most_detections = most;
    if (IsOneOf(node, {"torchvision::nms"})) {
      facts.most_detections.reset();
      facts.calls_nms = true;
      ReadFloat(node, "iou_threshold", facts.nms_iou);
    }
    if (IsOneOf(node, {"_caffe2::BoxWithNMSLimit"})) {
      facts.calls_nms = true;
      ReadFloat(node, "score_thresh", facts.score_threshold);
      ReadFloat(node, "nms", facts.nms_iou);
      const std::optional<c10::IValue> most = ConstantArgument(node, "detections_per_im");
      if (most && most->toInt() > 0) facts.most_detections = static_cast<int>(most->toInt());
      break;  // Later comparisons belong to other heads.
    }
  }
  ReadOrientedFacts(graph, facts);
  return facts;
}

bool DependsOnChanceOrBatch(const GraphPtr& graph) {
  // Not inside branches, where a scripted model keeps what it does only in training.
  const auto nodes = graph->nodes();
  return std::any_of(nodes.begin(), nodes.end(), [](const jit::Node* node) {
    if (IsOneOf(node, {"aten::batch_norm"})) {
      // Without running statistics, it uses the batch's in either mode.
      return IsTrue(ConstantArgument(node, "training")) &&
             !Argument(node, "running_mean")->mustBeNone();
    }
    if (IsOneOf(node, {"aten::dropout", "aten::dropout_", "aten::feature_dropout",
                       "aten::feature_dropout_", "aten::alpha_dropout"})) {
      std::optional<double> rate;
      ReadFloat(node, "p", rate);
      return IsTrue(ConstantArgument(node, "train")) && rate > 0;
    }
    // Comparing two runs would miss a coin that fell the same way twice.
    return IsOneOf(node, {"aten::rand", "aten::rand_like", "aten::randn", "aten::randn_like",
                          "aten::randint", "aten::randperm", "aten::bernoulli", "aten::bernoulli_",
                          "aten::multinomial", "aten::uniform_", "aten::normal_"}) &&
           node->hasUses();
  });
}

}  // namespace boxserve
