#pragma once

#include <cstdint>

namespace boxserve {

struct Size {
  int width = 0;
  int height = 0;

  int64_t pixels() const { return int64_t{width} * height; }
  bool operator==(const Size&) const = default;
};

}  // namespace boxserve
