// Greedy NMS, a chunk of ranked candidates at a time: the chunk is compared with itself and with
// the boxes kept so far, and then one warp scans it in order. So the mask has the same small size
// for any number of boxes, never leaves the device, and work ends at the limit.
//
// Only the device knows how many candidates there are, and it is usually a few dozen. So only the
// first chunk has launches of its own. The rest is cut into a few spans. For each, many blocks
// prune what the boxes kept before it suppress, and then one block for each segment walks its
// chunks.
#include "kernels/cuda/backend.h"

namespace boxserve::kernels::cuda {
namespace {

// A chunk's flags fill one word in each thread of a warp.
constexpr int kWords = kWarpSize;
constexpr int kChunk = kWords * 32;
constexpr int kTile = 128;
constexpr int kTilesPerChunk = kChunk / kTile;
constexpr int kWalkThreads = 512;
constexpr int kMaxSpans = 4;

struct ChunkMask {
  uint32_t later[kChunk][kWords];  // For each candidate, the later ones that it would suppress.
  uint32_t by_kept[kWords];        // Those that a box kept from an earlier chunk suppresses.
};

// The ranks from `begin` up to `end`.
struct Span {
  int begin, end;
  bool* pruned;  // One for each entry of `ranked`: a box kept before the span suppresses it.
};

// One segment's view of the chunk that starts at rank `start`.
struct Chunk {
  __device__ Chunk(const SuppressArgs& args, int64_t segment, int start)
      : rule(args.RuleOf(segment)),
        ranked(args.candidates + segment * args.ranked.capacity),
        kept(args.kept.entries + segment * args.kept.capacity),
        start(start),
        size(Lesser(args.ranked.counts[segment] - start, kChunk)),
        kept_before(start == 0 ? 0 : args.kept.counts[segment]) {}

  __device__ bool HasWork() const { return size > 0 && kept_before < rule.max_kept; }

  __device__ Candidate At(int index) const {
    return index < size ? ranked[start + index] : Candidate{{}, -1};
  }

  __device__ bool Suppresses(const Candidate& earlier, const Candidate& later) const {
    return earlier.group == later.group && scalar::Iou(earlier.box, later.box, rule.side_offset,
                                                       rule.empty_iou) > rule.iou_threshold;
  }

  NmsRule rule;
  const Candidate* ranked;
  int32_t* kept;
  int start, size, kept_before;
};

struct CandidateTile {
  Candidate candidates[kTile];
};

// The first threads of the block fetch a tile of the chunk for all of them.
__device__ const Candidate* LoadColumns(const Chunk& chunk, int first_column) {
  Candidate* columns = BlockShared<CandidateTile>().candidates;
  const auto thread = static_cast<int>(threadIdx.x);
  if (thread < kTile) columns[thread] = chunk.At(first_column + thread);
  __syncthreads();
  return columns;
}

// Fills a row's words for one tile of columns.
__device__ void CompareWithColumns(const Chunk& chunk, int row, const Candidate* columns,
                                   int first_column, ChunkMask& mask) {
  const Candidate own = chunk.At(row);
  for (int word = 0; word < kTile / 32; ++word) {
    uint32_t bits = 0;
    for (int bit = 0; bit < 32; ++bit) {
      const int column = word * 32 + bit;
      if (first_column + column > row && chunk.Suppresses(own, columns[column])) bits |= 1U << bit;
    }
    mask.later[row][first_column / 32 + word] = bits;
  }
}

// Whether the row is `suppressed` already, or by a kept box from `first_kept` on. The whole block
// calls this together.
__device__ bool CompareWithKept(const Chunk& chunk, int row, int first_kept, bool suppressed) {
  Candidate* kept = BlockShared<CandidateTile>().candidates;
  const Candidate own = chunk.At(row);
  const auto thread = static_cast<int>(threadIdx.x);
  for (int first = first_kept; first < chunk.kept_before; first += kTile) {
    const int count = Lesser(chunk.kept_before - first, kTile);
    if (thread < count) kept[thread] = chunk.ranked[chunk.kept[first + thread]];
    __syncthreads();
    for (int i = 0; i < count && !suppressed; ++i) suppressed = chunk.Suppresses(kept[i], own);
    __syncthreads();  // The next round overwrites the tile.
  }
  return suppressed;
}

// Picks the survivors among 32 candidates. Thread i of the warp holds the flags of those that the
// i-th suppresses.
__device__ uint32_t ChooseInWord(uint32_t alive, uint32_t suppressed_by_own, int room) {
  uint32_t chosen = 0;
  for (; alive != 0 && room > 0; --room) {
    const int bit = __ffs(static_cast<int>(alive)) - 1;
    chosen |= 1U << bit;
    alive &= ~(chosen | __shfl_sync(kWholeWarp, suppressed_by_own, bit));
  }
  return chosen;
}

// For the block's first warp, whose thread i holds word i of the flags of `removed` candidates.
__device__ void ScanChunk(const Chunk& chunk, const ChunkMask& mask, uint32_t removed,
                          int32_t* kept_count) {
  const auto thread = static_cast<int>(threadIdx.x);
  int count = chunk.kept_before;
  for (int word = 0; word * 32 < chunk.size && count < chunk.rule.max_kept; ++word) {
    const int row = word * 32 + thread;
    const bool valid = chunk.At(row).group >= 0;
    const uint32_t own_word = valid ? mask.later[row][word] : 0;
    const uint32_t valid_rows = __ballot_sync(kWholeWarp, valid);
    const uint32_t alive = valid_rows & ~__shfl_sync(kWholeWarp, removed, word);
    const uint32_t chosen = ChooseInWord(alive, own_word, chunk.rule.max_kept - count);
    if ((chosen >> thread & 1U) != 0) {
      chunk.kept[count + __popc(chosen & ((1U << thread) - 1))] = chunk.start + row;
    }
    count += __popc(chosen);
    if (thread > word && thread * 32 < chunk.size) {
      // A fixed trip count lets the loads overlap.
      for (int bit = 0; bit < 32; ++bit) {
        if ((chosen >> bit & 1U) != 0) removed |= mask.later[word * 32 + bit][thread];
      }
    }
  }
  // If the count has changed, a ballot lies between here and every thread's read of the old one.
  if (thread == 0) *kept_count = count;
}

// The first chunk: a block for each segment, tile of rows and tile of columns.
__global__ void __launch_bounds__(kTile)
    CompareKernel(SuppressArgs args, ChunkMask* masks, int tiles) {
  const auto block = static_cast<int>(blockIdx.x);
  const int segment = block / tiles / tiles;
  const int first_row = block % tiles * kTile;
  const int first_column = block / tiles % tiles * kTile;
  const Chunk chunk(args, segment, 0);
  if (!chunk.HasWork() || first_column < first_row || first_column >= chunk.size) return;
  const Candidate* columns = LoadColumns(chunk, first_column);
  const int row = first_row + static_cast<int>(threadIdx.x);
  if (row < chunk.size) CompareWithColumns(chunk, row, columns, first_column, masks[segment]);
}

// The first chunk: one warp for each segment.
__global__ void __launch_bounds__(kWarpSize) ScanKernel(SuppressArgs args, ChunkMask* masks) {
  ScanChunk(Chunk(args, blockIdx.x, 0), masks[blockIdx.x], 0, args.kept.counts + blockIdx.x);
}

// A block for each segment and tile of the span.
__global__ void __launch_bounds__(kTile) PruneKernel(SuppressArgs args, Span span, int tiles) {
  const int64_t segment = blockIdx.x / tiles;
  const Chunk chunk(args, segment, span.begin + static_cast<int>(blockIdx.x % tiles) * kTile);
  if (!chunk.HasWork()) return;
  const auto row = static_cast<int>(threadIdx.x);
  const bool suppressed = CompareWithKept(chunk, row, 0, false);
  const int64_t slot = segment * args.ranked.capacity + chunk.start + row;
  if (row < chunk.size) span.pruned[slot] = suppressed;
}

// One block for each segment. Unless told that it runs alone, ptxas spills registers to fit more.
__global__ void __launch_bounds__(kWalkThreads, 1)
    WalkKernel(SuppressArgs args, ChunkMask* masks, Span span) {
  const int64_t segment = blockIdx.x;
  const auto thread = static_cast<int>(threadIdx.x);
  const bool* pruned = span.pruned + segment * args.ranked.capacity;
  const int first_kept = args.kept.counts[segment];
  ChunkMask& mask = masks[segment];
  for (int start = span.begin; start < span.end; start += kChunk) {
    const Chunk chunk(args, segment, start);
    if (!chunk.HasWork()) return;
    for (int row = thread; row < kChunk; row += kWalkThreads) {
      const bool gone = row >= chunk.size || pruned[start + row];
      const uint32_t bits =
          __ballot_sync(kWholeWarp, CompareWithKept(chunk, row, first_kept, gone));
      if (row % 32 == 0) mask.by_kept[row / 32] = bits;
    }
    for (int first_column = 0; first_column < chunk.size; first_column += kTile) {
      const Candidate* columns = LoadColumns(chunk, first_column);
      for (int row = thread; row < first_column + kTile; row += kWalkThreads) {
        const bool gone = (mask.by_kept[row / 32] >> row % 32 & 1U) != 0;
        if (!gone) CompareWithColumns(chunk, row, columns, first_column, mask);
      }
      __syncthreads();  // The next round overwrites the tile, and the scan reads the mask.
    }
    if (thread < kWarpSize) {
      ScanChunk(chunk, mask, mask.by_kept[thread], args.kept.counts + segment);
    }
    __syncthreads();  // The next chunk starts from what this one kept.
  }
}

}  // namespace

void Backend::Suppress(const SuppressArgs& args, Context& context) {
  const int64_t segments = args.kept.segments;
  const int capacity = args.ranked.capacity;
  auto* masks = context.Take<ChunkMask>(segments);
  const auto tiles = static_cast<int>(Lesser<int64_t>(DivideUp(capacity, kTile), kTilesPerChunk));
  Launch(context, CompareKernel, segments * tiles * tiles, kTile, args, masks, tiles);
  // An empty list needs this too, to get its count.
  Launch(context, ScanKernel, segments, kWarpSize, args, masks);
  if (capacity <= kChunk || args.kept.capacity == 0) return;

  // A walk compares each candidate with what its own span has kept. A low limit bounds that work;
  // under a high one, more spans move it to the many blocks that prune.
  const int64_t spans = Lesser<int64_t>(DivideUp(args.kept.capacity, kChunk), kMaxSpans);
  const int64_t length = DivideUp(capacity - kChunk, spans * kChunk) * kChunk;
  auto* pruned = context.Take<bool>(args.ranked.slots());
  for (int64_t begin = kChunk; begin < capacity; begin += length) {
    const Span span{static_cast<int>(begin),
                    static_cast<int>(Lesser<int64_t>(begin + length, capacity)), pruned};
    const auto span_tiles = static_cast<int>(DivideUp(span.end - span.begin, kTile));
    Launch(context, PruneKernel, segments * span_tiles, kTile, args, span, span_tiles);
    Launch(context, WalkKernel, segments, kWalkThreads, args, masks, span);
  }
}

}  // namespace boxserve::kernels::cuda
