// The inner loop of the AVX2 micro-kernel. It needs 15 of the 16 vector registers, and compilers spill sums at the
// slightest cause, which costs a third of the speed. So it is written in assembly.
#if defined(WEFT_SIMD_AVX2_TILE_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef WEFT_SIMD_AVX2_TILE_INL
#undef WEFT_SIMD_AVX2_TILE_INL
#else
#define WEFT_SIMD_AVX2_TILE_INL
#endif

#include "weft/device/cpu/simd/vector-inl.h"

#if HWY_TARGET == HWY_AVX2
HWY_BEFORE_NAMESPACE();
namespace weft::HWY_NAMESPACE {

// clang-format off
#define WEFT_ROW(row, address, left, right)          \
  ".if %c[rows] > " #row "\n"                        \
  "  vbroadcastss " address ", %%ymm15\n"            \
  "  vfmadd231ps %%ymm15, %%ymm13, %" #left "\n"     \
  "  vfmadd231ps %%ymm15, %%ymm14, %" #right "\n"    \
  ".endif\n"

#define WEFT_STEPS(count, steps)                             \
  ".irp step, " steps "\n"                                   \
  "  vmovups \\step*%c[b_bytes](%[b]), %%ymm13\n"            \
  "  vmovups \\step*%c[b_bytes]+32(%[b]), %%ymm14\n"         \
  "  .if %c[row_major]\n"                                    \
       WEFT_ROW(0, "\\step*4(%[a])", 0, 1)                   \
       WEFT_ROW(1, "\\step*4(%[a],%[a_bytes])", 2, 3)        \
       WEFT_ROW(2, "\\step*4(%[a],%[a_bytes],2)", 4, 5)      \
       WEFT_ROW(3, "\\step*4(%[lower])", 6, 7)               \
       WEFT_ROW(4, "\\step*4(%[lower],%[a_bytes])", 8, 9)    \
       WEFT_ROW(5, "\\step*4(%[lower],%[a_bytes],2)", 10, 11)\
  "  .else\n"                                                \
  "    prefetcht0 (%[a],%[a_bytes],8)\n"                     \
       WEFT_ROW(0, "(%[a])", 0, 1)                           \
       WEFT_ROW(1, "4(%[a])", 2, 3)                          \
       WEFT_ROW(2, "8(%[a])", 4, 5)                          \
       WEFT_ROW(3, "12(%[a])", 6, 7)                         \
       WEFT_ROW(4, "16(%[a])", 8, 9)                         \
       WEFT_ROW(5, "20(%[a])", 10, 11)                       \
  "    add %[a_bytes], %[a]\n"                               \
  "  .endif\n"                                               \
  ".endr\n"                                                  \
  ".if %c[row_major]\n"                                      \
  "  add $4*" #count ", %[a]\n"                              \
  "  add $4*" #count ", %[lower]\n"                          \
  ".endif\n"                                                 \
  "add $%c[b_bytes]*" #count ", %[b]\n"

/// Sets the first `rows` of `sums` to k steps of A times two vectors of B. Meanwhile it fetches k floats at `ahead`.
template <int rows, bool a_row_major, int64_t b_stride>
HWY_INLINE void sum_avx2_tile(Matrix matrix, const float* b, int64_t k, const float* ahead, Vec (&sums)[6][2]) {
  const int64_t a_stride = a_row_major ? matrix.row_stride : matrix.column_stride;
  const float *a = matrix.data, *lower = rows > 3 && a_row_major ? a + 3 * a_stride : a;
  asm volatile(
      ".irp sum, %0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11\n"
      "  vxorps \\sum, \\sum, \\sum\n"
      ".endr\n"
      "sub $4, %[k]\n"
      "jl 2f\n"
      ".p2align 5\n"
      "1:\n"
      ".if %c[row_major] && %c[b_bytes] == 64\n"
      "  prefetcht1 (%[ahead])\n"
      "  add $16, %[ahead]\n"
      ".endif\n"
      WEFT_STEPS(4, "0, 1, 2, 3")
      "sub $4, %[k]\n"
      "jge 1b\n"
      "2: add $4, %[k]\n"
      "jz 4f\n"
      "3:\n"
      WEFT_STEPS(1, "0")
      "dec %[k]\n"
      "jnz 3b\n"
      "4:\n"
      : "=x"(sums[0][0].raw), "=x"(sums[0][1].raw), "=x"(sums[1][0].raw), "=x"(sums[1][1].raw),
        "=x"(sums[2][0].raw), "=x"(sums[2][1].raw), "=x"(sums[3][0].raw), "=x"(sums[3][1].raw),
        "=x"(sums[4][0].raw), "=x"(sums[4][1].raw), "=x"(sums[5][0].raw), "=x"(sums[5][1].raw),
        [a] "+&r"(a), [lower] "+&r"(lower), [b] "+&r"(b), [k] "+&r"(k), [ahead] "+&r"(ahead)
      : [a_bytes] "r"(a_stride * 4), [b_bytes] "i"(b_stride * 4), [rows] "i"(rows), [row_major] "i"(int{a_row_major})
      : "xmm13", "xmm14", "xmm15", "memory", "cc");
}
// clang-format on

#undef WEFT_STEPS
#undef WEFT_ROW

}  // namespace weft::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
