// The kernel of all work whose elements do not depend on each other: a thread for each pack.
#pragma once

#include "cuda/kernels/floats.cuh"

namespace weft::cuda {

inline constexpr int pack_threads = 256;
/// Allows 64 registers. Left to itself, ptxas spills a few so as to fit one more block.
inline constexpr int min_pack_blocks = 4;

/// The first threads take the `packs` packs, and the others one element each of what is left.
template <int N, typename Work>
__global__ void __launch_bounds__(pack_threads, min_pack_blocks)
    pack_kernel(const __grid_constant__ Work work, int64_t packs, int64_t size) {
  const int64_t thread = int64_t{blockIdx.x} * pack_threads + threadIdx.x;
  if (thread < packs) {
    if constexpr (N > 1) work_on<N>(work, thread * N);
  } else if (const int64_t index = thread + packs * (N - 1); index < size) {
    work_on<1>(work, index);
  }
}

/// Calls `work_on<N>(work, index)` so as to cover `size` elements. No pack spans two rows, so rows whose length is no
/// multiple of N go element by element.
template <int N = wide, typename Work>
void for_packs(const Work& work, int64_t size, cudaStream_t stream, int64_t row_length = N) {
  if (size == 0) return;
  const int64_t packs = N > 1 && row_length % N == 0 ? size / N : 0;
  launch(pack_kernel<N, Work>, {blocks_for(size - packs * (N - 1), pack_threads), pack_threads}, stream, work, packs,
         size);
}

/// Where an element lies in a matrix.
struct Cell {
  __device__ Cell(int64_t index, int64_t width) : row(index / width), column(index - row * width) {}

  int64_t row, column;
};

}  // namespace weft::cuda
