// Filters, then sorts what is left. Only the device knows how much that is, so grids are sized for
// the worst case, and blocks beyond the real count leave at once.
#include <utility>

#include "kernels/cuda/backend.h"

namespace boxserve::kernels::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kTile = 1024;
constexpr int kRunsPerMerge = 64;  // So one pass does for 65,536 scores, and two for 4 million.

// Sort keys in [segments, capacity], of which each segment has found[segment].
struct Keys {
  uint64_t* values;
  int32_t* found;
  int capacity;
};

// Keys land in any order, which does no harm because each holds its index.
__global__ void __launch_bounds__(kThreads)
    FilterKernel(RankArgs args, Keys keys, int blocks_per_segment) {
  const int64_t segment = blockIdx.x / blocks_per_segment;
  const int index = static_cast<int>(blockIdx.x % blocks_per_segment * kThreads + threadIdx.x);
  const uint32_t key =
      index < args.count ? ScoreKey(args.scores[segment * args.count + index]) : kBeyondEveryKey;
  const bool passes = key < args.cutoff;
  const uint32_t passing = __ballot_sync(kWholeWarp, passes);
  if (passing == 0) return;
  const unsigned in_warp = threadIdx.x % kWarpSize;
  int32_t first = 0;
  if (in_warp == 0) first = atomicAdd(keys.found + segment, __popc(passing));
  first = __shfl_sync(kWholeWarp, first, 0);
  if (!passes) return;
  const int slot = first + __popc(passing & ((1U << in_warp) - 1));
  keys.values[segment * keys.capacity + slot] = SortKey(key, index);
}

struct SortTile {
  uint64_t keys[kTile];
};

// A bitonic network, no wider than the tile's keys need.
__global__ void __launch_bounds__(kThreads) SortTilesKernel(Keys keys, int tiles_per_segment) {
  const int64_t segment = blockIdx.x / tiles_per_segment;
  const int start = static_cast<int>(blockIdx.x % tiles_per_segment * kTile);
  const int count = Lesser(keys.found[segment] - start, kTile);
  if (count <= 1) return;
  int width = 2;
  while (width < count) width *= 2;

  uint64_t* values = keys.values + segment * keys.capacity + start;
  uint64_t* tile = BlockShared<SortTile>().keys;
  const auto thread = static_cast<int>(threadIdx.x);
  for (int i = thread; i < width; i += kThreads) tile[i] = i < count ? values[i] : UINT64_MAX;
  __syncthreads();
  for (int run = 2; run <= width; run *= 2) {
    for (int gap = run / 2; gap > 0; gap /= 2) {
      for (int pair = thread; pair < width / 2; pair += kThreads) {
        const int low = 2 * pair - (pair & (gap - 1));
        const uint64_t a = tile[low];
        const uint64_t b = tile[low + gap];
        if ((a > b) == ((low & run) == 0)) {
          tile[low] = b;
          tile[low + gap] = a;
        }
      }
      __syncthreads();
    }
  }
  for (int i = thread; i < count; i += kThreads) values[i] = tile[i];
}

// Merges groups of sorted runs: a key's place is its own position plus the number of smaller keys
// in the other runs of its group. Only the first `limit` keys of any run are carried on.
struct MergedKey {
  Keys from;
  uint64_t* to;
  int run, limit;

  __device__ void operator()(int64_t i) const {
    const int64_t segment = i / from.capacity;
    const auto index = static_cast<int>(i - segment * from.capacity);
    const int found = from.found[segment];
    int place = index & (run - 1);
    if (index >= found || place >= limit) return;
    const uint64_t* keys = from.values + segment * from.capacity;
    const uint64_t key = keys[index];
    const int own_start = index - place;
    const int64_t group_length = int64_t{run} * kRunsPerMerge;
    const int64_t group_start = index & ~(group_length - 1);
    const int64_t group_end = Lesser<int64_t>(group_start + group_length, found);
    for (int64_t start = group_start; start < group_end && place < limit; start += run) {
      if (start == own_start) continue;
      const int length = Lesser(found - static_cast<int>(start), Lesser(run, limit));
      place += CountBelow(key, keys + start, length);
    }
    if (place < limit) to[segment * from.capacity + group_start + place] = key;
  }

  __device__ static int CountBelow(uint64_t key, const uint64_t* sorted, int length) {
    int low = 0;
    int high = length;
    while (low < high) {
      const int middle = low + (high - low) / 2;
      if (sorted[middle] < key) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    return low;
  }
};

// One thread for each entry of each list, and one more for its count.
struct RankedIndex {
  Keys keys;
  Lists best;

  __device__ void operator()(int64_t i) const {
    const int64_t segment = i / (best.capacity + 1);
    const int64_t position = i - segment * (best.capacity + 1);
    const int count = Lesser(keys.found[segment], best.capacity);
    if (position == best.capacity) best.counts[segment] = count;
    if (position >= count) return;
    best.entries[segment * best.capacity + position] =
        static_cast<int32_t>(keys.values[segment * keys.capacity + position]);
  }
};

}  // namespace

void Backend::Rank(const RankArgs& args, Context& context) {
  const int64_t segments = args.best.segments;
  const int64_t total = segments * args.count;
  Keys keys{context.Take<uint64_t>(total), context.Take<int32_t>(segments), args.count};
  uint64_t* spare = args.count > kTile ? context.Take<uint64_t>(total) : nullptr;

  Clear<Backend>(context, keys.found, segments);
  const auto blocks = static_cast<int>(DivideUp(args.count, kThreads));
  Launch(context, FilterKernel, segments * blocks, kThreads, args, keys, blocks);
  const auto tiles = static_cast<int>(DivideUp(args.count, kTile));
  Launch(context, SortTilesKernel, segments * tiles, kThreads, keys, tiles);
  for (int64_t run = kTile; run < args.count; run *= kRunsPerMerge) {
    ForEach(context, total, MergedKey{keys, spare, static_cast<int>(run), args.best.capacity});
    std::swap(keys.values, spare);
  }
  ForEach(context, segments * (args.best.capacity + 1), RankedIndex{keys, args.best});
}

}  // namespace boxserve::kernels::cuda
