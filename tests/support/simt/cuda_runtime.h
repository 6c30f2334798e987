#pragma once

// As much of CUDA as the kernels use, on the emulator. With this folder on the include path, a
// host compiler builds the .cu files unchanged.

#include <bit>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "tests/support/simt/emulator.h"

#define __global__
#define __device__
#define __launch_bounds__(...)
#define threadIdx (::simt::current_place.thread)
#define blockIdx (::simt::current_place.block)
#define blockDim (::simt::current_place.block_size)

using dim3 = simt::Dim;
using cudaStream_t = void*;
using cudaError_t = simt::Status;
inline constexpr cudaError_t cudaSuccess = simt::Status::kSuccess;
inline constexpr cudaError_t cudaErrorInvalidConfiguration = simt::Status::kInvalidConfiguration;

inline const char* cudaGetErrorString(cudaError_t status) { return simt::Describe(status); }
inline cudaError_t cudaGetLastError() { return simt::TakeLastError(); }

template <typename... Parameters>
cudaError_t cudaLaunchKernel(void (*kernel)(Parameters...), dim3 grid, dim3 block, void** arguments,
                             size_t /*shared_bytes*/, cudaStream_t /*stream*/) {
  return [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
    return simt::RunGrid(grid.x, block.x,
                         [&] { kernel(*static_cast<Parameters*>(arguments[kIndex])...); });
  }(std::index_sequence_for<Parameters...>());
}

template <typename T>
T& BlockShared() {
  static char identity;
  return *static_cast<T*>(simt::SharedMemory(&identity, sizeof(T)));
}

inline void __syncthreads() { simt::BlockBarrier(); }

inline uint32_t __ballot_sync(unsigned lanes, bool predicate) {
  const simt::WarpValues& votes = simt::ExchangeInWarp(lanes, predicate ? 1 : 0);
  uint32_t bits = 0;
  for (size_t lane = 0; lane < votes.size(); ++lane) bits |= votes[lane] << lane;
  return bits;
}

template <typename T>
T __shfl_sync(unsigned lanes, T value, int source_lane) {
  return std::bit_cast<T>(
      simt::ExchangeInWarp(lanes, std::bit_cast<uint32_t>(value)).at(source_lane));
}

inline int __popc(uint32_t bits) { return std::popcount(bits); }
inline int __ffs(int bits) {
  return bits == 0 ? 0 : std::countr_zero(static_cast<uint32_t>(bits)) + 1;
}

// Threads change only at barriers and warp exchanges, so this needs no lock.
inline int32_t atomicAdd(int32_t* to, int32_t value) { return std::exchange(*to, *to + value); }
