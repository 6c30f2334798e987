#include "core/calibration/agreement.h"

#include <algorithm>

namespace boxserve {
namespace {

double Overlap(const Detection& a, const Detection& b) {
  const auto area = [](const Box& box) {
    return double{std::max(box.x2 - box.x1, 0.0F)} * std::max(box.y2 - box.y1, 0.0F);
  };
  const double shared = area({std::max(a.box.x1, b.box.x1), std::max(a.box.y1, b.box.y1),
                              std::min(a.box.x2, b.box.x2), std::min(a.box.y2, b.box.y2)});
  const double either = area(a.box) + area(b.box) - shared;
  return either > 0 ? shared / either : 1;
}

}  // namespace

void BoxAgreement::Add(const std::vector<Detection>& expected,
                       const std::vector<Detection>& found) {
  for (const Detection& wanted : expected) {
    if (wanted.score <= kLeastScore) continue;
    const auto is_same = [&](const Detection& one) {
      return one.class_id == wanted.class_id && Overlap(one, wanted) >= kLeastIou;
    };
    ++boxes;
    kept += std::ranges::any_of(found, is_same) ? 1 : 0;
  }
}

double Displacement(const std::vector<Detection>& expected, const std::vector<Detection>& found) {
  constexpr double kLostAt = 0.1;  // Of IoU, or of score.
  double sum = 0;
  for (const Detection& wanted : expected) {
    double least = 1;
    for (const Detection& one : found) {
      const double place = (1 - Overlap(one, wanted)) / kLostAt;
      const double score = (one.score - wanted.score) / kLostAt;
      least = std::min(least, place * place + score * score);
    }
    sum += least;
  }
  return sum;
}

}  // namespace boxserve
