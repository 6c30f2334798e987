#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <set>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "core/formats/metadata.h"
#include "core/network/network.h"

namespace boxserve {

// What a model's forward takes and gives, as far as families tell such things apart.
struct Signature {
  // kTensorPair is one argument, and kTwoTensors is two.
  enum class Takes {
    kTensor,
    kTwoTensors,
    kTensorList,
    kTensorPair,
    kRecordList,
    kRecordTuple,
    kOther
  };
  enum class Gives { kTensor, kRecordList, kLossesAndRecordList, kOther };

  // A record is a dictionary of tensors.
  Takes takes = Takes::kOther;
  Gives gives = Gives::kOther;
  std::string text;  // For messages: "forward(Tensor) -> Tensor".

  // In the file's order, if its format has names. Several outputs come as a tuple.
  std::vector<std::string> input_names;
  std::vector<std::string> output_names;
};

// What a file's graph shows, whatever its metadata says.
struct GraphFacts {
  bool calls_nms = false;
  bool calls_top_k = false;
  bool calls_roi_align = false;

  // The last of each kind of threshold that it holds as a constant.
  std::optional<double> score_threshold;
  std::optional<double> nms_iou;
  std::optional<int> most_detections;

  // Whether it takes the cosine of something that it predicts, as a head of oriented boxes does,
  // and whether it returns a concatenation that ends with that very tensor.
  bool predicts_angles = false;
  bool returns_angles_last = false;

  // How many classes its last softmax is over, if the layer before it has constant weights.
  std::optional<int> softmax_classes;

  // The Python classes that it was built from, and their modules, such as "Detect" and
  // "ultralytics.nn.modules.head". A file that was frozen before it was saved keeps only its root.
  std::string root_class;
  std::set<std::string> classes;
  std::set<std::string> modules;

  // Of a format that keeps no classes, such as "model.head.obj_preds.0.bias".
  std::set<std::string> weight_names;

  bool HasWeight(std::string_view part) const;
  bool HasClass(std::string_view start) const;
  bool HasPackage(std::string_view package) const;
};

// A model file of any format, loaded onto the CPU in fp32 whatever it was exported for.
class Source {
 public:
  virtual ~Source() = default;

  // A numeric attribute by its dotted path, if the format has any. A tuple is read by its last
  // element and set whole, and a tensor is read as its length.
  virtual std::optional<double> Attribute(std::string_view path) const = 0;
  virtual void SetAttribute(std::string_view path, double value) = 0;

  // Runs the model as it is, to see what it does. Throws FaultError.
  virtual c10::IValue Try(std::vector<c10::IValue> arguments) const = 0;

  // For a model that works something out from the first image that it sees, and keeps it. Runs it,
  // and has every later run start from the state that this one leaves.
  virtual c10::IValue Prime(std::vector<c10::IValue> arguments) = 0;

  // The model as its author wrote it: the reference for every check.
  virtual std::shared_ptr<const Network> Untouched() const = 0;

  // With weights as constants, and batch norm folded into them. Throws if it cannot be frozen.
  virtual std::shared_ptr<const Network> Frozen() const = 0;

  Metadata metadata;
  Signature signature;
  GraphFacts facts;
  std::vector<std::string> notes;  // What had to be rewritten to load it, as sentences.
};

// Throws FAILED_PRECONDITION. `stop` ends the source's own runs of the model.
std::unique_ptr<Source> OpenSource(const std::filesystem::path& file, std::stop_token stop);

// The other files that `file` keeps its weights in, whether or not they are there. Never throws.
std::vector<std::filesystem::path> WeightFilesOf(const std::filesystem::path& file);

}  // namespace boxserve
