#pragma once

#include "weft/device/cpu/span_kernel.h"

namespace weft {

/// Work on each tile of a dense C as soon as that is complete.
struct Epilogue {
  SpanKernel spans;
  /// The other matrices of C's shape that it touches, which are fetched while the tile is multiplied.
  std::vector<const float*> operands;
};

/// Any sizes, 0 included. The bits of the result depend on the shapes and the instruction set alone.
void matmul(Processor& cpu, const Product& product, const Epilogue* epilogue = nullptr);

}  // namespace weft
