#include "core/network/exported_operators.h"

#include <torch/library.h>

#include <mutex>

#include "core/network/interpreter.h"
#include "core/ops/call.h"
#include "core/ops/operators.h"
#include "core/ops/yolo.h"
#include "kernels/cpu/kernels.h"

namespace boxserve::ops {
namespace {

// Never destroyed, because that would unregister operators while models may still hold them.
torch::Library& NewLibrary(const char* name) {
  return *new torch::Library(torch::Library::FRAGMENT, name, std::nullopt, __FILE__, __LINE__);
}

// Operators that read their arguments off the interpreter's stack. Typed registration would
// instantiate LibTorch's wrappers for each signature, at a high cost in compile time.
using Arguments = c10::ArrayRef<c10::IValue>;
using Results = std::vector<c10::IValue>;
using Function = Results (*)(Placement*, Arguments);

class StackKernel final : public c10::OperatorKernel {
 public:
  explicit StackKernel(Function function) : function_(function) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet /*keys*/,
                  torch::jit::Stack* stack) {
    const size_t count = op.schema().arguments().size();
    Results results;
    InRunContext([&](const RunContext& context) {
      results = function_(context.placement, torch::jit::last(*stack, count));
    });
    torch::jit::drop(*stack, count);
    std::ranges::move(results, std::back_inserter(*stack));
  }

 private:
  Function function_;
};

void Define(torch::Library& library, const std::string& schema, Function function) {
  library.def(schema.c_str());
  library.impl(schema.substr(0, schema.find('(')).c_str(),
               torch::CppFunction::makeFromBoxedFunctor(std::make_unique<StackKernel>(function)));
}

template <typename... T>
Results Unpack(const std::tuple<T...>& tensors) {
  return std::apply([](const T&... each) { return Results{each...}; }, tensors);
}

int SmallInt(const c10::IValue& value) { return KernelSize(std::max<int64_t>(value.toInt(), -1)); }

void DefineTorchvisionOperators(torch::Library& library) {
  Define(library, "nms(Tensor dets, Tensor scores, float iou_threshold) -> Tensor",
         [](Placement* placement, Arguments a) -> Results {
           return {Nms(placement, a[0].toTensor(), a[1].toTensor(), a[2].toDouble())};
         });
  Define(library,
         "roi_align(Tensor input, Tensor rois, float spatial_scale, SymInt pooled_height, "
         "SymInt pooled_width, int sampling_ratio, bool aligned) -> Tensor",
         [](Placement* placement, Arguments a) -> Results {
           return {RoiAlign(placement, a[0].toTensor(), a[1].toTensor(), a[2].toDouble(),
                            a[3].toInt(), a[4].toInt(), a[5].toInt(), a[6].toBool())};
         });
}

void DefineOwnOperators(torch::Library& library) {
  Define(
      library,
      "batched_nms(Tensor boxes, Tensor scores, Tensor? groups, float iou_threshold, "
      "float? min_score=None, int max_kept=0) -> Tensor[]",
      [](Placement* placement, Arguments a) -> Results {
        return {BatchedNms(placement, a[0].toTensor(), a[1].toTensor(), a[2].toOptional<Tensor>(),
                           a[3].toDouble(), a[4].toOptional<double>(), a[5].toInt())};
      });
  Define(library,
         "letterbox(Tensor rgb, int width, int height, int left, int top, bool swap_red_blue, "
         "Tensor(a!) input) -> ()",
         [](Placement* placement, Arguments a) -> Results {
           const LetterboxWindow window{
               {SmallInt(a[1]), SmallInt(a[2])}, SmallInt(a[3]), SmallInt(a[4])};
           Letterbox(placement, a[0].toTensor(), window, a[5].toBool(), a[6].toTensor());
           return {};
         });
  Define(library,
         "yolo_detect(Tensor head, bool has_objectness, int classes, float min_score, "
         "float nms_iou, int max_detections) -> Tensor[]",
         [](Placement* placement, Arguments a) -> Results {
           const Tensor& head = a[0].toTensor();
           const YoloFilter filter{static_cast<float>(a[3].toDouble()),
                                   static_cast<float>(a[4].toDouble()), SmallInt(a[5])};
           return {YoloDetect(placement, head, {a[1].toBool(), SmallInt(a[2])},
                              std::vector<YoloFilter>(head.size(0), filter))};
         });
}

void RefuseRotated(const char* op, const c10::IValue& rotated) {
  TORCH_CHECK(!rotated.toBool(), op,
              ": rotated boxes are not supported. Export a model with upright boxes");
}

void RequireNchw(const char* op, const c10::IValue& order) {
  TORCH_CHECK(order.toStringRef() == "NCHW", op, ": order must be NCHW, but is ",
              order.toStringRef());
}

// The arguments that are not read here concern only rotated boxes and soft NMS.
void DefineCaffe2Operators(torch::Library& library) {
  const auto define = [&](const char* call, const char* results, Function function) {
    // PyTorch 1.8's exports pass this last argument; 1.10's leave it out.
    Define(library,
           std::string(call) + ", Tensor[]? _caffe2_preallocated_outputs=None) -> " + results,
           function);
  };
  define(
      "GenerateProposals(Tensor scores, Tensor bbox_deltas, Tensor im_info, Tensor anchors, "
      "float spatial_scale, int pre_nms_topN, int post_nms_topN, float nms_thresh, float min_size, "
      "bool angle_bound_on, int angle_bound_lo, int angle_bound_hi, float clip_angle_thresh, "
      "bool legacy_plus_one",
      "(Tensor output_0, Tensor output_1)", [](Placement* placement, Arguments a) {
        return Unpack(GenerateProposals(placement, a[0].toTensor(), a[1].toTensor(),
                                        a[2].toTensor(), a[3].toTensor(), a[4].toDouble(),
                                        a[5].toInt(), a[6].toInt(), a[7].toDouble(),
                                        a[8].toDouble(), a[13].toBool()));
      });
  define(
      "CollectRpnProposals(Tensor[] input_list, int rpn_max_level, int rpn_min_level, "
      "int rpn_post_nms_topN",
      "(Tensor rois)", [](Placement* placement, Arguments a) -> Results {
        return {CollectRpnProposals(placement, a[0].toTensorVector(), a[1].toInt(), a[2].toInt(),
                                    a[3].toInt())};
      });
  define(
      "DistributeFpnProposals(Tensor rois, int roi_canonical_scale, int roi_canonical_level, "
      "int roi_max_level, int roi_min_level, bool legacy_plus_one",
      "(Tensor rois_fpn2, Tensor rois_fpn3, Tensor rois_fpn4, Tensor rois_fpn5, "
      "Tensor rois_idx_restore_int32)",
      [](Placement* placement, Arguments a) {
        return Unpack(DistributeFpnProposals(placement, a[0].toTensor(), a[1].toInt(), a[2].toInt(),
                                             a[3].toInt(), a[4].toInt(), a[5].toBool()));
      });
  define(
      "RoIAlign(Tensor features, Tensor rois, str order, float spatial_scale, int pooled_h, "
      "int pooled_w, int sampling_ratio, bool aligned",
      "Tensor", [](Placement* placement, Arguments a) -> Results {
        RequireNchw("RoIAlign", a[2]);
        return {RoiAlign(placement, a[0].toTensor(), a[1].toTensor(), a[3].toDouble(), a[4].toInt(),
                         a[5].toInt(), a[6].toInt(), a[7].toBool())};
      });
  define("BatchPermutation(Tensor X, Tensor indices", "Tensor",
         [](Placement* placement, Arguments a) -> Results {
           return {BatchPermutation(placement, a[0].toTensor(), a[1].toTensor())};
         });
  define(
      "BBoxTransform(Tensor rois, Tensor deltas, Tensor im_info, float[] weights, "
      "bool apply_scale, bool rotated, bool angle_bound_on, int angle_bound_lo, "
      "int angle_bound_hi, float clip_angle_thresh, bool legacy_plus_one",
      "(Tensor output_0, Tensor output_1)", [](Placement* placement, Arguments a) {
        RefuseRotated("BBoxTransform", a[5]);
        return Unpack(BboxTransform(placement, a[0].toTensor(), a[1].toTensor(), a[2].toTensor(),
                                    a[3].toDoubleVector(), a[4].toBool(), a[10].toBool()));
      });
  define(
      "BoxWithNMSLimit(Tensor scores, Tensor boxes, Tensor batch_splits, float score_thresh, "
      "float nms, int detections_per_im, bool soft_nms_enabled, str soft_nms_method, "
      "float soft_nms_sigma, float soft_nms_min_score_thres, bool rotated, "
      "bool cls_agnostic_bbox_reg, bool input_boxes_include_bg_cls, "
      "bool output_classes_include_bg_cls, bool legacy_plus_one",
      "(Tensor scores, Tensor boxes, Tensor classes, Tensor batch_splits, Tensor keeps, "
      "Tensor keeps_size)",
      [](Placement* placement, Arguments a) {
        TORCH_CHECK(!a[6].toBool(),
                    "BoxWithNMSLimit: soft NMS is not supported. Export the model with plain NMS");
        RefuseRotated("BoxWithNMSLimit", a[10]);
        return Unpack(BoxWithNmsLimit(placement, a[0].toTensor(), a[1].toTensor(), a[2].toTensor(),
                                      a[3].toDouble(), a[4].toDouble(), a[5].toInt(),
                                      a[11].toBool(), a[12].toBool(), a[13].toBool(),
                                      a[14].toBool()));
      });
  define("ResizeNearest(Tensor X, str order, float width_scale, float height_scale", "(Tensor Y)",
         [](Placement*, Arguments a) -> Results {
           RequireNchw("ResizeNearest", a[1]);
           return {ResizeNearest(a[0].toTensor(), a[2].toDouble(), a[3].toDouble())};
         });

  const Function identity = [](Placement*, Arguments a) { return Results{a[0]}; };
  define("AliasWithName(Tensor input, str name, bool is_backward=False", "(Tensor output)",
         identity);
  // A trace made on CUDA puts these around operators that Caffe2 had only for the CPU. Ours run
  // wherever the model does, which may be no GPU at all, so there is nothing to copy.
  define("CopyGPUToCPU(Tensor input", "Tensor", identity);
  define("CopyCPUToGPU(Tensor input", "Tensor", identity);
}

}  // namespace

}  // namespace boxserve::ops

namespace boxserve {

void RegisterOperators() {
  static std::once_flag once;
  kernels::cpu::Kernels();  // A wrong BOXSERVE_SIMD fails here, not in a request.
  std::call_once(once, [] {
    torch::Library& library = ops::NewLibrary("boxserve");
    ops::DefineOwnOperators(library);
    ops::DefineTorchvisionOperators(library);
    ops::DefineCaffe2Operators(library);
  });
}

void RegisterExportedOperators() {
  static std::once_flag once;
  RegisterOperators();
  std::call_once(once, [] {
    ops::DefineTorchvisionOperators(ops::NewLibrary("torchvision"));
    ops::DefineCaffe2Operators(ops::NewLibrary("_caffe2"));
  });
}

}  // namespace boxserve
