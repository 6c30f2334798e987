#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "core/tracking/tracker.h"

// Frames with no model: what is painted is what is detected.
namespace boxserve::test {

using Color = std::array<uint8_t, 3>;
inline constexpr Color kRed = {200, 40, 40};
inline constexpr Color kBlue = {40, 60, 200};

struct Thing {
  float x = 0, y = 0;  // Its top left corner in the frame.
  Color color = kRed;
  float score = 0.9F;
  float width = 20, height = 40;
  std::string label = "person";
};

// Grey patches of ground, as a camera at `camera` sees them.
inline Image Ground(Size size, Shift camera = {}) {
  Image image = Image::Allocate(size);
  for (int y = 0; y < size.height; ++y) {
    for (int x = 0; x < size.width; ++x) {
      const auto column = static_cast<uint32_t>((x + camera.x + 4096) / 17);
      const auto row = static_cast<uint32_t>((y + camera.y + 4096) / 13);
      const uint32_t hash = ((column * 7919 + row) ^ (row * column)) * 2654435761U;
      std::fill_n(&image.rgb[(int64_t{y} * size.width + x) * 3], 3, 64 + (hash >> 25));
    }
  }
  return image;
}

// Paints the things on `image`, and gives their detections by falling score.
inline Response Paint(const Image& image, const std::vector<Thing>& things) {
  Response response = {.image_size = image.size};
  const auto [width, height] = image.size;
  for (const Thing& thing : things) {
    const Box box = {thing.x, thing.y, thing.x + thing.width, thing.y + thing.height};
    for (int y = std::max<int>(box.y1, 0); y < std::min<int>(box.y2, height); ++y) {
      for (int x = std::max<int>(box.x1, 0); x < std::min<int>(box.x2, width); ++x) {
        std::ranges::copy(thing.color, &image.rgb[(int64_t{y} * width + x) * 3]);
      }
    }
    response.detections.push_back({.box = box, .score = thing.score, .label = thing.label});
  }
  std::ranges::stable_sort(response.detections, std::greater(), &Detection::score);
  return response;
}

}  // namespace boxserve::test
