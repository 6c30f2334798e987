#include "core/tiling/plan.h"

#include <algorithm>
#include <cmath>

#include "core/base/error.h"

namespace boxserve {
namespace {

constexpr int kSmallestTile = 32;
constexpr float kDefaultOverlap = 0.2F;

int TilesAlong(int length, int tile, double overlap) {
  if (length <= tile) return 1;
  return 1 + static_cast<int>(std::ceil((length - tile) / (tile * (1 - overlap))));
}

int64_t TileCount(Size image, int tile, double overlap) {
  return int64_t{TilesAlong(image.width, tile, overlap)} * TilesAlong(image.height, tile, overlap);
}

// Spread evenly, so that the last tile ends at the edge without being smaller than the others.
int Offset(int index, int count, int length, int tile) {
  return count == 1 ? 0 : static_cast<int>(int64_t{length - tile} * index / (count - 1));
}

}  // namespace

std::vector<Window> PlanTiles(Size image, const Tiling& tiling, int native_side, int most) {
  const float overlap = tiling.overlap.value_or(kDefaultOverlap);
  if (!(overlap >= 0 && overlap <= 0.5F)) {
    throw Error(Code::kInvalidArgument, "tiling.overlap must be from 0 to 0.5, but it is {}.",
                overlap);
  }
  int tile = tiling.tile_size;
  if (tile == 0) {
    const int longest = std::max(image.width, image.height);
    tile = std::max(native_side, kSmallestTile);
    while (TileCount(image, tile, overlap) > most) tile += std::min(tile / 16, longest - tile);
  } else if (tile < kSmallestTile) {
    throw Error(Code::kInvalidArgument,
                "tiling.tile_size must be at least {}, or 0 to have it chosen, but it is {}.",
                kSmallestTile, tile);
  }
  const int64_t count = TileCount(image, tile, overlap);
  if (count > most) {
    throw Error(Code::kResourceExhausted,
                "Tiles of {} px would number {}, above the server's limit of {}. Ask for larger "
                "ones, or raise --max-tiles.",
                tile, count, most);
  }
  if (count == 1) return {};

  const Size size = {std::min(tile, image.width), std::min(tile, image.height)};
  const int columns = TilesAlong(image.width, tile, overlap);
  const int rows = TilesAlong(image.height, tile, overlap);
  std::vector<Window> tiles;
  for (int row = 0; row < rows; ++row) {
    for (int column = 0; column < columns; ++column) {
      tiles.push_back({Offset(column, columns, image.width, tile),
                       Offset(row, rows, image.height, tile), size});
    }
  }
  return tiles;
}

Image Crop(const Image& image, const Window& window) {
  Image crop = Image::Allocate(window.size);
  const int64_t row_bytes = int64_t{window.size.width} * 3;
  for (int64_t row = 0; row < window.size.height; ++row) {
    const int64_t first = ((window.y + row) * image.size.width + window.x) * 3;
    std::copy_n(&image.rgb[first], row_bytes, &crop.rgb[row * row_bytes]);
  }
  return crop;
}

}  // namespace boxserve
