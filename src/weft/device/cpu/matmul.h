#pragma once

#include "weft/device/cpu/span_kernel.h"

namespace weft {

/// Work on each tile of a dense C as soon as that is complete.
struct Epilogue {
  SpanKernel spans;
  /// The other matrices of C's shape that it touches, which are fetched while the tile is multiplied.
  std::vector<FloatsIn> operands;
};

/// Any sizes, 0 included. The bits of the result depend on the shapes and the instruction set alone.
/// Sums are f32, and are rounded once. If one factor is bf16, the other may be rounded to that too.
void matmul(Processor& cpu, const AnyProduct& product, const Epilogue* epilogue = nullptr);

}  // namespace weft
