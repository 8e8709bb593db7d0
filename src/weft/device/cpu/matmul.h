#pragma once

#include <functional>

#include "weft/device/cpu/span_kernel.h"

namespace weft {

/// Work on each tile of a dense C as soon as that is complete.
struct Epilogue {
  SpanKernel spans;
  /// The other matrices of C's shape that it touches, which are fetched while the tile is multiplied.
  std::vector<FloatsIn> operands;
  /// Where the spans count from. A matmul may cover only some rows of it.
  FloatsOut c;
  /// Null, or one more such matrix.
  const Binned* sums = nullptr;
};

/// Any sizes, 0 included. The bits of the result depend on the shapes and the instruction set alone.
/// Sums are f32, and are rounded once. If one factor is bf16, the other may be rounded to that too.
void matmul(Processor& cpu, const AnyGemm& gemm, Quantization quantization = {}, const Epilogue* epilogue = nullptr);

/// Independent matmuls, with the bits that `matmul` gives. If there are enough, each B is packed by only one thread.
void matmul_each(Processor& cpu, int64_t count, const std::function<AnyGemm(int64_t)>& gemm_at,
                 Quantization quantization = {});

}  // namespace weft
