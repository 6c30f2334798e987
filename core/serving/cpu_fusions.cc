#include "core/serving/cpu_fusions.h"

#include "core/base/fault.h"
#include "core/network/fuse/fuse.h"
#include "core/serving/tuning.h"

namespace boxserve {
namespace {

bool Apply(Fusion fusion, const ModelSpec& spec, const GraphPtr& graph,
           fusion::LayerPacker& packer) {
  switch (fusion) {
    case Fusion::kSparseHead:
      return fusion::FuseYoloHead(graph, packer, spec.most_detections.value_or(0));
    case Fusion::kAttention: return fusion::FuseAttention(graph);
    case Fusion::kConvolutions: return fusion::FuseConvolutions(graph, packer);
    case Fusion::kLinearLayers: return fusion::FuseLinearLayers(graph, packer);
  }
  return false;
}

// Without the sparse head, which may leave an end-to-end model no dense tensor to go by.
void RequireInt8Agreement(const Tuned& tuned, fusion::LayerPacker& packer,
                          const RunContext& context) {
  std::vector<Fusion> dense = tuned.fusions;
  std::erase(dense, Fusion::kSparseHead);
  const Predictor checked = Fused(tuned.portable, dense, packer);
  RequireAgreement(checked.SampleOf(checked.Probe(0), context), tuned.reference, Precision::kInt8);
}

}  // namespace

Predictor Fused(Predictor predictor, std::span<const Fusion> fusions, fusion::LayerPacker& packer) {
  bool changed = false;
  auto network = predictor.network->Rewritten([&](GraphPtr& graph) {
    for (const Fusion fusion : fusions) {
      const bool applied = Apply(fusion, predictor.family->spec, graph, packer);
      predictor.has_sparse_head |= applied && fusion == Fusion::kSparseHead;
      changed |= applied;
    }
  });
  if (changed) predictor.network = std::move(network);
  return predictor;
}

std::pair<Predictor, std::string> InInt8(const Tuned& tuned, const Calibration& calibration,
                                         const std::stop_token& stop) {
  fusion::LayerPacker packer;
  packer.UseInt8For(calibration);
  Predictor int8 = Fused(tuned.portable, tuned.fusions, packer);
  const fusion::LayerPacker::Counts counts = packer.counts();
  if (counts.in_int8 == 0) {
    throw FaultError({FaultKind::kNoPrecision, "this CPU runs none of its layers faster in int8"});
  }
  RequireInt8Agreement(tuned, packer, {.stop = stop});
  return {std::move(int8),
          fmt::format("On the CPU, {} of its {} layers run in int8, {}.", counts.in_int8,
                      counts.layers, conv::Convolution::HasVnni() ? "with VNNI" : "without VNNI")};
}

}  // namespace boxserve
