#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>

// Runs CUDA kernels on the calling thread: one block at a time, with a fiber for each of its
// threads. A fiber runs until it must wait for others, so it gets as far ahead of them as a missing
// barrier allows. All state is per host thread.
namespace simt {

// With seed 0, blocks and threads run in rising order. Any other seed shuffles both.
void SetOrder(uint32_t seed);

// CUDA's numbers.
enum class Status { kSuccess = 0, kInvalidConfiguration = 9, kNoKernelImage = 209 };
const char* Describe(Status status);
Status TakeLastError();

// Lets `successes` more launches run, then fails one.
void FailLaunch(int successes, Status status);

// How many grids have run.
int64_t LaunchCount();

// Aborts if threads wait for others that have returned, or that wait elsewhere.
[[nodiscard]] Status RunGrid(unsigned blocks, unsigned threads,
                             const std::function<void()>& kernel);

// ---- For kernels

struct Dim {
  constexpr explicit Dim(unsigned size = 0) : x(size) {}
  unsigned x;
};

struct Place {
  Dim thread, block, block_size;
};
inline constinit thread_local Place current_place{Dim(), Dim(), Dim()};

// The block's allocation for `identity`, which starts out as rubbish.
void* SharedMemory(const void* identity, size_t bytes);

void BlockBarrier();

// Waits for the whole warp, which `lanes` must name, and returns what each lane gave.
using WarpValues = std::array<uint32_t, 32>;
const WarpValues& ExchangeInWarp(unsigned lanes, uint32_t value);

}  // namespace simt
