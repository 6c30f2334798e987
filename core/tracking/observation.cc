#include "core/tracking/observation.h"

#include <algorithm>
#include <iterator>

namespace boxserve {
namespace {

constexpr float kWeakestScore = 0.1F;
constexpr float kLeastStartScore = 0.25F;

}  // namespace

DetectParams WithWeakDetections(const DetectParams& asked, Request request, const ModelSpec& spec) {
  request.min_score = std::max(std::min(asked.min_score, kWeakestScore), spec.lowest_min_score);
  return ResolveParams(request, spec);
}

float LeastStartScore(const ModelSpec& spec) { return std::min(spec.min_score, kLeastStartScore); }

Observation Observe(const Image& image, const DetectParams& asked, Response& response) {
  std::vector<Detection>& wanted = response.detections;
  const auto is_wanted = [&](const Detection& one) { return asked.Wants(one.score, one.class_id); };
  // A limit that was reached among the weak ones cut nothing that was asked for.
  if (!wanted.empty() && !is_wanted(wanted.back())) response.truncated = false;
  const auto weak = std::ranges::stable_partition(wanted, is_wanted);

  Observation seen = {.thumbnail = MakeThumbnail(image)};
  const float across = 1.0F * image.size.width / response.image_size.width;
  const float down = 1.0F * image.size.height / response.image_size.height;
  const size_t count = std::min(wanted.size(), kMostTrackedObjects);
  seen.appearances.reserve(count);
  for (size_t i = 0; i < count; ++i) {
    const Box& box = wanted[i].box;
    seen.appearances.emplace_back(
        image, Box{box.x1 * across, box.y1 * down, box.x2 * across, box.y2 * down});
  }
  std::ranges::move(weak, std::back_inserter(seen.weak));
  wanted.erase(weak.begin(), weak.end());
  return seen;
}

}  // namespace boxserve
