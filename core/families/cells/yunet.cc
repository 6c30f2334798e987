#include <ATen/ops/cat.h>

#include "core/families/cells/cell_family.h"
#include "core/families/feeding/blank_runs.h"

namespace boxserve {
namespace {

constexpr int kLandmarks = 5;
constexpr int kGrids = 3;

// Each comes once for every grid, in this order.
struct YunetPart {
  std::string_view name;
  int width;
};
constexpr auto kYunetParts =
    std::to_array<YunetPart>({{"cls", 1}, {"obj", 1}, {"bbox", 4}, {"kps", 2 * kLandmarks}});

// Where each of those is among the outputs.
using YunetOrder = std::array<size_t, kYunetParts.size() * kGrids>;

// YuNet was trained on faces of up to about 300 px, and OpenCV does not resize for it. Only an
// image that would take seconds is shrunk.
constexpr Size kLargestUnshrunk = {2048, 2048};

class Yunet : public CellFamily {
 public:
  Yunet(const Feeding& feeding, int batch, const YunetOrder& order)
      : CellFamily(feeding, batch, kCoarsestCell), order_(order) {
    spec.variant = "five landmarks";
    spec.labels = {"face"};
    spec.class_count = 1;
    spec.min_score = 0.6F;
    spec.nms_iou = 0.3F;
    spec.keypoint_count = kLandmarks;
  }

 private:
  at::Tensor HeadOf(const c10::IValue& output) const override {
    const std::vector<at::Tensor> tensors = TensorsIn(output);
    const auto part = [&](size_t index) {
      const size_t* at = &order_.at(index * kGrids);
      return at::cat({tensors[at[0]], tensors[at[1]], tensors[at[2]]}, 1).to(at::kFloat);
    };
    // A score is the root of their product.
    return at::cat({part(2), part(1).sqrt_(), part(0).sqrt_(), part(3)}, 2);
  }

  YunetOrder order_;
};

YunetOrder YunetOrderOf(const Source& source) {
  YunetOrder order{};
  for (size_t i = 0; i < order.size(); ++i) {
    const std::string name =
        fmt::format("{}_{}", kYunetParts.at(i / kGrids).name, kFinestCell << (i % kGrids));
    order.at(i) = OutputNamed(source, name).value_or(i);
  }
  return order;
}

bool IsYunetOutput(const std::optional<BlankRun>& run, const YunetOrder& order) {
  if (!run || run->tensors.size() != order.size()) return false;
  for (size_t i = 0; i < order.size(); ++i) {
    const int stride = kFinestCell << (i % kGrids);
    const int width = kYunetParts.at(i / kGrids).width;
    const std::array<int64_t, 3> shape = {
        run->batch, int64_t{run->size.width / stride} * (run->size.height / stride), width};
    if (order.at(i) >= order.size()) return false;
    const at::Tensor& tensor = run->tensors[order.at(i)];
    if (!tensor.sizes().equals(shape) || (width == 1 && !AllWithin(tensor, 0, 1))) return false;
  }
  return true;
}

}  // namespace

std::unique_ptr<Family> RecogniseYunet(Source& source, const ModelConfig& config, bool named) {
  const Signature& signature = source.signature;
  if (signature.takes != Signature::Takes::kTensor ||
      signature.gives == Signature::Gives::kTensor) {
    return nullptr;
  }
  const YunetOrder order = YunetOrderOf(source);
  Feeding feeding = {.fit = Feeding::Fit::kTopLeftShrinking, .color = Color::kBgr, .scale = 1};
  BlankRunner runner(source, config);
  std::optional<BlankRun> run = runner.AtFreeSize({5 * kCoarsestCell, 3 * kCoarsestCell});
  if (run && run->tensors.size() != order.size() && !named) return nullptr;
  if (IsYunetOutput(run, order)) {
    feeding.size = config.input_size.value_or(kLargestUnshrunk);
    feeding.pad_to = kCoarsestCell;
  } else {
    run = runner.AtOwnSize();
    const bool is_yunet = IsYunetOutput(run, order);
    if (!is_yunet && !named) return nullptr;
    feeding.size = runner.Require(run).size;
    if (!is_yunet) {
      RefuseModel(
          "A YuNet returns cls, obj, bbox and kps for strides 8, 16 and 32, but this model returns "
          "{}. Those from before 2023 are not served.",
          DescribeShapes(run->output));
    }
  }
  feeding.SetValues(source.metadata, config);
  return std::make_unique<Yunet>(feeding, run->batch, order);
}

}  // namespace boxserve
