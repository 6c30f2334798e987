// Times all that tracking adds to a frame of 50 objects: looking at its pixels, and the tracker.
#include <fmt/format.h>

#include <cstdlib>
#include <random>
#include <set>

#include "tests/core/tracking/scene.h"

namespace boxserve::test {
namespace {

constexpr int kObjects = 50;
constexpr int kFrames = 300;
constexpr double kMostMicroseconds = 500;

double Median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

// A crowd that mills about under a swaying camera. Some of it is missed, and some scores low.
bool Measure(Size size) {
  std::mt19937 random(1);
  std::uniform_real_distribution<float> unit;
  std::vector<std::array<float, 4>> paths(kObjects);
  for (auto& path : paths) std::ranges::generate(path, [&] { return unit(random); });

  Tracker tracker({});
  std::vector<double> looking;
  std::vector<double> total;
  std::set<int64_t> ids;
  for (int frame = 0; frame < kFrames; ++frame) {
    const Shift camera = {40 * std::sin(frame / 20.0F), 0};
    std::vector<Thing> things;
    for (const auto& [a, b, c, d] : paths) {
      if (unit(random) < 0.03) continue;
      const auto shade = [](float value) { return static_cast<uint8_t>(255 * value); };
      things.push_back(
          {.x = size.width * (0.48F + 0.4F * std::sin(frame * a / 50 + 7 * b)) - camera.x,
           .y = size.height * (0.45F + 0.4F * std::sin(frame * c / 50 + 7 * d)),
           .color = {shade(a), shade(b), shade(c)},
           .score = 0.12F + 0.85F * unit(random),
           .width = size.width / 25.0F,
           .height = size.height / 8.0F});
    }
    const Image image = Ground(size, camera);
    Response response = Paint(image, things);

    const auto started = Clock::now();
    const auto microseconds = [&] {
      return std::chrono::duration<double, std::micro>(Clock::now() - started).count();
    };
    Observation seen = Observe(image, {.min_score = 0.25F}, response);
    looking.push_back(microseconds());
    const TrackedFrame tracks =
        tracker.Update(frame / 25.0, size, std::move(response.detections), std::move(seen));
    total.push_back(microseconds());
    for (const TrackedDetection& one : tracks.tracked) ids.insert(one.id);
  }
  fmt::print(
      "{} x {}: a median of {:.0f} us a frame, {:.0f} of them on pixels; {} ids for {} objects\n",
      size.width, size.height, Median(total), Median(looking), ids.size(), kObjects);
  return Median(total) < kMostMicroseconds;
}

}  // namespace
}  // namespace boxserve::test

int main() {
  const bool small = boxserve::test::Measure({768, 576});
  const bool large = boxserve::test::Measure({1920, 1080});
  return small && large ? EXIT_SUCCESS : EXIT_FAILURE;
}
