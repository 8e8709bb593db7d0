// The PTX instructions that the tiled attention needs, all of which came with the A100.
//
// In a matrix that a warp holds, lane 4g + t has the columns 2t and 2t + 1 of row g in each 8 × 8 square.
#pragma once

#include "cuda/kernels/launch.cuh"

namespace weft::cuda {

/// Four squares of bf16.
struct Squares {
  uint32_t pairs[4];
};

}  // namespace weft::cuda

#ifdef WEFT_CUDA_EMULATED
#include "cuda/emulation/tensor_cores.h"
#else

namespace weft::cuda {

__device__ inline uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

/// Lane 8i + r names row r of square i, which is 16 aligned bytes of shared memory.
template <bool transposed>
__device__ Squares load_squares(const uint16_t* row) {
  Squares s;
  if constexpr (transposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(s.pairs[0]), "=r"(s.pairs[1]), "=r"(s.pairs[2]), "=r"(s.pairs[3])
                 : "r"(shared_address(row))
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(s.pairs[0]), "=r"(s.pairs[1]), "=r"(s.pairs[2]), "=r"(s.pairs[3])
                 : "r"(shared_address(row))
                 : "memory");
  }
  return s;
}

/// sums[16, 8] += a[16, 16] · bᵀ, where b is [8, 16]. The squares of `a` run down and then across. The first two sums
/// are of the upper square.
__device__ inline void multiply_squares(float (&sums)[4], const Squares& a, uint32_t b_left, uint32_t b_right) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
      "{%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a.pairs[0]), "r"(a.pairs[1]), "r"(a.pairs[2]), "r"(a.pairs[3]), "r"(b_left), "r"(b_right));
}

/// Copies 16 aligned bytes from global to shared memory, at some time before this thread's finish_copies().
__device__ inline void start_copy(void* to, const void* from) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(to)),
               "l"(__cvta_generic_to_global(from))
               : "memory");
}
__device__ inline void finish_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

}  // namespace weft::cuda

#endif
