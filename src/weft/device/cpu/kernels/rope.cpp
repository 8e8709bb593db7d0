#include "weft/ops/rope.h"

#include <cmath>

#include "weft/device/cpu/kernels/kernel.h"

namespace weft {

Kernel cpu_kernel(Processor& cpu, const RopeAngles& op, Operands io) {
  const int64_t half = std::ssize(op.frequencies);
  constexpr int64_t floats_per_angle = 64;  // A sine and a cosine take as long as a pass over about this many floats.
  return row_kernel(cpu, {io.size(0), half * floats_per_angle},
                    [&op, half, positions = io.ints(0), out = io.out()](const Simd&, int64_t row) {
                      float* const cosines = out + row * 2 * half;
                      for (int64_t i = 0; i < half; ++i) {
                        const double angle = positions[row] * op.frequencies[i];
                        cosines[i] = static_cast<float>(std::cos(angle));
                        cosines[half + i] = static_cast<float>(std::sin(angle));
                      }
                    });
}

SpanKernel span_kernel(const Simd& simd, const Rope& op, Operands io) {
  const int64_t n = io.shape(0).back(), width = as_matrix(io.shape(0), 2).columns;
  const float sign = op.inverse ? -1 : 1;
  return {io.size(0), n,
          [=, &simd, x = io.any_in(0), angles = io.in(1), out = io.any_out()](int64_t begin, int64_t end) {
            for_row_pieces(begin, end, width, [&](int64_t token, int64_t column, int64_t count) {
              const int64_t at = token * width + column;
              simd.rotate(x + at, angles + token * n, sign, out + at, count / n, n);
            });
          }};
}

}  // namespace weft
