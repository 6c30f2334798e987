#include "core/tracking/camera_motion.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>

namespace boxserve {
namespace {

// The lengths from here on are in pixels of a thumbnail.
constexpr int kThumbnailSide = 96;
constexpr int kSamplesPerSide = 3;
constexpr int kCoarseReach = 8;  // At half the size.
constexpr int kFineReach = 2;
constexpr int kBlockWidth = 16;  // One SSE register.
constexpr int kBlockHeight = 8;
constexpr int kFewestAgreeing = 4;
constexpr float kAgreement = 0.5F;

struct Offset {
  int x = 0, y = 0;
};

// The sum of absolute differences between the block of `now` at `at` and where it was before, if it
// has moved by `moved`.
int BlockDifference(const Thumbnail& before, const Thumbnail& now, Offset at, Offset moved) {
  const int stride = now.size.width;
  const uint8_t* old_row = &before.grey[(at.y - moved.y) * stride + at.x - moved.x];
  const uint8_t* new_row = &now.grey[at.y * stride + at.x];
  int sum = 0;
  for (int y = 0; y < kBlockHeight; ++y, old_row += stride, new_row += stride) {
    // Unrolled first, the loop would not become one instruction.
#pragma GCC unroll 1
    for (int x = 0; x < kBlockWidth; ++x) sum += std::abs(old_row[x] - new_row[x]);
  }
  return sum;
}

// The blocks that stay inside the thumbnail for every move within `reach` of `guess`.
std::vector<Offset> BlocksWithin(Size size, Offset guess, Offset reach) {
  const int right = size.width + std::min(0, guess.x - reach.x);
  const int bottom = size.height + std::min(0, guess.y - reach.y);
  std::vector<Offset> blocks;
  for (int y = std::max(0, guess.y + reach.y); y + kBlockHeight <= bottom; y += kBlockHeight) {
    for (int x = std::max(0, guess.x + reach.x); x + kBlockWidth <= right; x += kBlockWidth / 2) {
      blocks.push_back({x, y});
    }
  }
  return blocks;
}

// The move within `reach` of `guess` at which `difference` is least. The guess wins a tie.
template <typename Function>
Offset BestMove(Offset guess, Offset reach, Function difference) {
  Offset best = guess;
  int least = difference(guess);
  for (int y = guess.y - reach.y; y <= guess.y + reach.y; ++y) {
    for (int x = guess.x - reach.x; x <= guess.x + reach.x; ++x) {
      const int found = difference(Offset{x, y});
      if (found >= least) continue;
      least = found;
      best = {x, y};
    }
  }
  return best;
}

Thumbnail Halved(const Thumbnail& whole) {
  Thumbnail half = {.size = {whole.size.width / 2, whole.size.height / 2}};
  half.grey.resize(half.size.pixels());
  for (int y = 0; y < half.size.height; ++y) {
    const uint8_t* upper = &whole.grey[2 * y * whole.size.width];
    const uint8_t* lower = upper + whole.size.width;
    for (int x = 0; x < half.size.width; ++x) {
      half.grey[y * half.size.width + x] =
          (upper[2 * x] + upper[2 * x + 1] + lower[2 * x] + lower[2 * x + 1]) / 4;
    }
  }
  return half;
}

// The move of the middle of the image as a whole, to two pixels.
Offset CoarseMove(const Thumbnail& before, const Thumbnail& now) {
  const Thumbnail old_half = Halved(before);
  const Thumbnail new_half = Halved(now);
  // A narrow frame leaves less room around a block.
  const Offset reach = {std::clamp((new_half.size.width - kBlockWidth) / 2, 0, kCoarseReach),
                        std::clamp((new_half.size.height - kBlockHeight) / 2, 0, kCoarseReach)};
  const std::vector<Offset> blocks = BlocksWithin(new_half.size, {}, reach);
  const Offset move = BestMove({}, reach, [&](Offset moved) {
    int sum = 0;
    for (const Offset at : blocks) sum += BlockDifference(old_half, new_half, at, moved);
    return sum;
  });
  return {2 * move.x, 2 * move.y};
}

// What the blocks say of the move along one axis.
class Votes {
 public:
  // The differences a pixel before a block's best move, at it, and after it lie on a V, whose tip
  // is the move. A block with no edge across this axis has a flat one, and no vote.
  void Add(int move, int before, int at, int after) {
    const int slope = std::max(before, after) - at;
    if (std::min(before, after) < at || slope < at / 2 + kBlockWidth * kBlockHeight / 2) return;
    moves_.push_back(move + 0.5F * (before - after) / slope);
  }

  struct Verdict {
    float move = 0;
    int agreeing = 0;
  };

  Verdict Count() {
    if (moves_.empty()) return {};
    std::ranges::nth_element(moves_, moves_.begin() + std::ssize(moves_) / 2);
    const float median = moves_[moves_.size() / 2];
    const auto agrees = [&](float move) { return std::abs(move - median) < kAgreement; };
    const auto agreeing = static_cast<int>(std::ranges::count_if(moves_, agrees));
    if (agreeing < kFewestAgreeing || 2 * agreeing <= std::ssize(moves_)) return {};
    return {median, agreeing};
  }

 private:
  std::vector<float> moves_;
};

bool IsMostlyCovered(Offset block, std::span<const Box> objects) {
  float covered = 0;
  for (const Box& box : objects) {
    const float width =
        std::min<float>(box.x2, block.x + kBlockWidth) - std::max<float>(box.x1, block.x);
    const float height =
        std::min<float>(box.y2, block.y + kBlockHeight) - std::max<float>(box.y1, block.y);
    covered += std::max(width, 0.0F) * std::max(height, 0.0F);
  }
  return covered > 0.3F * kBlockWidth * kBlockHeight;
}

std::array<Votes::Verdict, 2> FineMove(const Thumbnail& before, const Thumbnail& now, Offset guess,
                                       std::span<const Box> objects) {
  Votes across;
  Votes down;
  for (const Offset at : BlocksWithin(now.size, guess, {kFineReach + 1, kFineReach + 1})) {
    if (IsMostlyCovered(at, objects)) continue;
    const auto difference = [&](Offset moved) { return BlockDifference(before, now, at, moved); };
    const auto [x, y] = BestMove(guess, {kFineReach, kFineReach}, difference);
    const int least = difference({x, y});
    across.Add(x, difference({x - 1, y}), least, difference({x + 1, y}));
    down.Add(y, difference({x, y - 1}), least, difference({x, y + 1}));
  }
  return {across.Count(), down.Count()};
}

}  // namespace

Thumbnail MakeThumbnail(const Image& image) {
  const auto [width, height] = image.size;
  const auto side = [&](int64_t length) {
    return static_cast<int>(
        std::max<int64_t>(1, length * kThumbnailSide / std::max(width, height)));
  };
  Thumbnail thumbnail = {.size = {side(width), side(height)}};
  thumbnail.grey.resize(thumbnail.size.pixels());
  const auto sample = [](int index, int cells, int64_t length) {
    return (2 * index + 1) * length / (2 * kSamplesPerSide * cells);
  };
  // Green stands for grey.
  std::vector<int64_t> greens(size_t{kSamplesPerSide} * thumbnail.size.width);
  for (int i = 0; i < std::ssize(greens); ++i) {
    greens[i] = 3 * sample(i, thumbnail.size.width, width) + 1;
  }
  for (int y = 0; y < thumbnail.size.height; ++y) {
    std::array<const uint8_t*, kSamplesPerSide> rows{};
    for (int i = 0; i < kSamplesPerSide; ++i) {
      rows[i] = image.rgb.get() +
                3 * sample(y * kSamplesPerSide + i, thumbnail.size.height, height) * width;
    }
    for (int x = 0; x < thumbnail.size.width; ++x) {
      int sum = 0;
      for (int i = 0; i < kSamplesPerSide; ++i) {
        for (const uint8_t* row : rows) sum += row[greens[x * kSamplesPerSide + i]];
      }
      thumbnail.grey[y * thumbnail.size.width + x] = sum / (kSamplesPerSide * kSamplesPerSide);
    }
  }
  return thumbnail;
}

Shift BackgroundShift(const Thumbnail& before, const Thumbnail& now, Size frame,
                      std::span<const Box> objects) {
  if (before.size != now.size || now.grey.empty()) return {};
  const float across = 1.0F * frame.width / now.size.width;
  const float down = 1.0F * frame.height / now.size.height;
  std::vector<Box> covered;
  covered.reserve(objects.size());
  for (const Box& box : objects) {
    covered.push_back({box.x1 / across, box.y1 / down, box.x2 / across, box.y2 / down});
  }
  // A large object can mislead the coarse search, so a camera at rest gets its chance too.
  auto best = FineMove(before, now, {}, covered);
  if (const Offset coarse = CoarseMove(before, now); coarse.x != 0 || coarse.y != 0) {
    const auto moved = FineMove(before, now, coarse, covered);
    if (moved[0].agreeing + moved[1].agreeing > best[0].agreeing + best[1].agreeing) best = moved;
  }
  return {best[0].move * across, best[1].move * down};
}

}  // namespace boxserve
