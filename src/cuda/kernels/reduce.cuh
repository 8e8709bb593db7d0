// Reductions over the threads of a warp or a block. Their order is fixed, and every thread gets the same bits.
#pragma once

#include "cuda/kernels/launch.cuh"

namespace weft::cuda {

struct Plus {
  template <typename T>
  __device__ T operator()(T a, T b) const {
    return a + b;
  }
};

/// Overlooks a NaN.
struct Larger {
  __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
};

/// Over each run of `lanes` threads, a power of two. The whole warp must call it.
template <typename T, typename Operation>
__device__ T reduce_lanes(T value, Operation operation, int lanes = warp_size) {
  for (int distance = lanes / 2; distance > 0; distance /= 2)
    value = operation(value, __shfl_xor_sync(all_lanes, value, distance));
  return value;
}

/// Over a block of whole warps along x.
template <typename T, typename Operation>
__device__ T reduce_block(T value, Operation operation) {
  value = reduce_lanes(value, operation);
  if (blockDim.x == warp_size) return value;
  T* const of_warps = static_shared<T[warp_size]>();
  if (threadIdx.x % warp_size == 0) of_warps[threadIdx.x / warp_size] = value;
  __syncthreads();
  value = of_warps[0];
  for (unsigned warp = 1; warp < blockDim.x / warp_size; ++warp) value = operation(value, of_warps[warp]);
  __syncthreads();  // The next reduction reuses the memory.
  return value;
}

struct Scanned {
  /// The sums over the threads before this one, and over all.
  int before, total;
};

/// Over a block of whole warps along x.
__device__ inline Scanned scan_block(int value) {
  const unsigned lane = threadIdx.x % warp_size;
  int running = value;
  for (int distance = 1; distance < warp_size; distance *= 2) {
    const int lower = __shfl_up_sync(all_lanes, running, distance);
    if (static_cast<int>(lane) >= distance) running += lower;
  }
  int* const of_warps = static_shared<int[warp_size]>();
  if (lane == warp_size - 1) of_warps[threadIdx.x / warp_size] = running;
  __syncthreads();
  Scanned sums{running - value, 0};
  for (unsigned warp = 0; warp < blockDim.x / warp_size; ++warp) {
    if (warp < threadIdx.x / warp_size) sums.before += of_warps[warp];
    sums.total += of_warps[warp];
  }
  __syncthreads();
  return sums;
}

/// The whole warps that give each thread about `per_thread` items, within 1 warp and `most` threads.
constexpr unsigned threads_for(int64_t items, int64_t per_thread, int64_t most) {
  const int64_t threads = int64_t{blocks_for(items, per_thread * warp_size)} * warp_size;
  return static_cast<unsigned>(threads < most ? threads : most);
}

}  // namespace weft::cuda
