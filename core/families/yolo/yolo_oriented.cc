#include "core/families/yolo/yolo_oriented.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "core/api/oriented_box.h"
#include "core/families/yolo/oriented_nms.h"
#include "kernels/kernels.h"

namespace boxserve {
namespace {

// Every head has the angle last. One that regresses its sides freely may give a negative one, which
// describes the same rectangle. A box that is not finite is nowhere.
std::optional<OrientedBox> OrientedBoxIn(std::span<const float> row) {
  if (!std::isfinite(row[0] + row[1] + row[2] + row[3] + row.back())) return std::nullopt;
  return OrientedBox{row[0], row[1], std::abs(row[2]), std::abs(row[3]), row.back()};
}

std::span<const float> RowOfTable(const at::Tensor& table, int64_t row) {
  return {table.const_data_ptr<float>() + row * table.size(1), static_cast<size_t>(table.size(1))};
}

// As in Ultralytics, the angle stays and each side takes one axis's ratio. A letterbox's two ratios
// differ only by rounding.
Detection InOriginal(const OrientedCandidate& found, const Mapping& mapping) {
  const auto& [window, original] = mapping;
  const auto scale_x = static_cast<float>(1.0 * window.size.width / original.width);
  const auto scale_y = static_cast<float>(1.0 * window.size.height / original.height);
  const OrientedBox box = {(found.box.center_x - window.left) / scale_x,
                           (found.box.center_y - window.top) / scale_y, found.box.width / scale_x,
                           found.box.height / scale_y, found.box.angle};
  return {.box = HullWithin(box, original),
          .score = found.score,
          .class_id = found.class_id,
          .oriented_box = box};
}

std::vector<OrientedCandidate> RankOrientedAnchors(const at::Tensor& head,
                                                   const DetectParams& params) {
  const int64_t classes = head.size(0) - 5;
  const at::Tensor passes = head.narrow(0, 4, classes).amax(0).to(at::kFloat).gt(params.min_score);
  const at::Tensor anchors = OnHost(head.index_select(1, passes.nonzero().flatten()).t());
  std::vector<OrientedCandidate> ranked;
  for (int64_t anchor = 0; anchor < anchors.size(0); ++anchor) {
    const std::span row = RowOfTable(anchors, anchor);
    const std::span scores = row.subspan(4, classes);
    const auto best = std::ranges::max_element(scores);
    const auto class_id = static_cast<int>(best - scores.begin());
    const std::optional box = OrientedBoxIn(row);
    if (box && params.Wants(*best, class_id)) ranked.push_back({*box, *best, class_id});
  }
  std::ranges::stable_sort(ranked, std::greater(), &OrientedCandidate::score);
  return ranked;
}

}  // namespace

Found ReadOrientedAnchors(const at::Tensor& head, const DetectParams& params,
                          const Mapping& mapping) {
  std::vector<OrientedCandidate> ranked = RankOrientedAnchors(head, params);
  const bool too_many_candidates = std::ssize(ranked) > kernels::kMaxYoloCandidates;
  if (too_many_candidates) ranked.resize(kernels::kMaxYoloCandidates);

  // One more than is asked for shows whether the limit cuts any.
  const size_t most = params.max_detections;
  std::vector<OrientedCandidate> kept =
      SuppressOriented(ranked, params.nms_iou, most + 1, params.agnostic_nms);
  Found found = {.truncated = too_many_candidates || kept.size() > most};
  kept.resize(std::min(kept.size(), most));
  for (const OrientedCandidate& one : kept) found.detections.push_back(InOriginal(one, mapping));
  return found;
}

Found ReadOrientedRows(const at::Tensor& rows, const DetectParams& params, const Mapping& mapping) {
  const at::Tensor host = OnHost(rows);
  const Picks picks = PickRows(host.select(1, 4), host.select(1, 5), params, host.size(0));
  Found found = {.truncated = picks.truncated};
  for (const Pick& pick : picks.rows) {
    const std::optional box = OrientedBoxIn(RowOfTable(host, pick.row));
    if (box) found.detections.push_back(InOriginal({*box, pick.score, pick.class_id}, mapping));
  }
  return found;
}

}  // namespace boxserve
