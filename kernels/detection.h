#pragma once

#include "kernels/steps.h"

// NMS and YOLO's read-out, for any backend.
namespace boxserve::kernels {

template <typename Backend>
void Nms(const NmsArgs& args, Context& context) {
  const Lists ranked = RankScores<Backend>(context, args.scores, args.images, args.count,
                                           ScoreKey(args.min_score), args.count);
  const Survivors survivors =
      SuppressRanked<Backend>(context, ranked, args.rule, nullptr, args.counts,
                              [=] BOXSERVE_PORTABLE(int64_t image, int32_t index) {
                                const int64_t row = image * args.count + index;
                                return MakeCandidate(LoadBox(args.boxes + row * 4),
                                                     args.groups != nullptr ? args.groups[row] : 0);
                              });
  ForEachEntry<Backend>(context, survivors.kept,
                        [=] BOXSERVE_PORTABLE(int64_t image, int64_t position, int32_t rank) {
                          args.kept[image * args.rule.max_kept + position] = ranked.At(image, rank);
                        });
}

// For the few values read after the filter, which do not repay a kernel for each type.
BOXSERVE_PORTABLE inline float AnyHeadValue(const YoloArgs& args, int64_t image, int64_t anchor,
                                            int64_t channel) {
  if (args.dtype == DType::kFloat16) return HeadValue<Float16>(args, image, anchor, channel);
  if (args.dtype == DType::kBFloat16) return HeadValue<BFloat16>(args, image, anchor, channel);
  return HeadValue<float>(args, image, anchor, channel);
}

template <typename Backend>
void YoloDetect(const YoloArgs& args, Context& context) {
  const int64_t total = int64_t{args.images} * args.anchors;
  const AnchorScores best{context.Take<float>(total), context.Take<int32_t>(total)};
  Backend::ScoreAnchors(args, best, context);
  const Lists ranked = RankScores<Backend>(context, best.scores, args.images, args.anchors, kNanKey,
                                           kMaxYoloCandidates);
  const Survivors survivors = SuppressRanked<Backend>(
      context, ranked, {.max_kept = args.max_kept}, args.rules, args.counts,
      [=] BOXSERVE_PORTABLE(int64_t image, int32_t anchor) {
        const float x = AnyHeadValue(args, image, anchor, 0);
        const float y = AnyHeadValue(args, image, anchor, 1);
        const float half_width = AnyHeadValue(args, image, anchor, 2) / 2;
        const float half_height = AnyHeadValue(args, image, anchor, 3) / 2;
        const bool agnostic = args.agnostic != nullptr && args.agnostic[image] != 0;
        return MakeCandidate({x - half_width, y - half_height, x + half_width, y + half_height},
                             agnostic ? 0 : best.classes[image * args.anchors + anchor]);
      });
  const int first_extra = (args.has_objectness ? 5 : 4) + args.classes;
  ForEachEntry<Backend>(context, survivors.kept,
                        [=] BOXSERVE_PORTABLE(int64_t image, int64_t position, int32_t rank) {
                          const Candidate& candidate = survivors.CandidateAt(image, rank);
                          const int32_t anchor = ranked.At(image, rank);
                          float* row =
                              args.rows + (image * args.max_kept + position) * (6 + args.extras);
                          StoreBox(candidate.box, row);
                          row[4] = best.scores[image * args.anchors + anchor];
                          row[5] = static_cast<float>(best.classes[image * args.anchors + anchor]);
                          for (int extra = 0; extra < args.extras; ++extra) {
                            row[6 + extra] = AnyHeadValue(args, image, anchor, first_extra + extra);
                          }
                        });
}

}  // namespace boxserve::kernels
