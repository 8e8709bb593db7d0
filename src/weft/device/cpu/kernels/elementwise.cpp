#include "weft/ops/elementwise.h"

#include "weft/device/cpu/kernels/kernel.h"

namespace weft {

Kernel cpu_kernel(Processor& cpu, const Copy& /*op*/, Operands io) {
  return flat_kernel(cpu, io.size(0),
                     [x = io.in(0), addend = io.addend(), y = io.out()](const Simd& simd, int64_t at, int64_t n) {
                       if (addend) return simd.add(addend + at, x + at, y + at, n);
                       if (x != y) std::copy_n(x + at, n, y + at);
                     });
}

Kernel cpu_kernel(Processor& cpu, const Add& /*op*/, Operands io) {
  return flat_kernel(cpu, io.size(0),
                     [a = io.in(0), b = io.in(1), y = io.out()](const Simd& simd, int64_t at, int64_t n) {
                       simd.add(a + at, b + at, y + at, n);
                     });
}

Kernel cpu_kernel(Processor& cpu, const Multiply& /*op*/, Operands io) {
  return flat_kernel(cpu, io.size(0),
                     [a = io.in(0), b = io.in(1), y = io.out()](const Simd& simd, int64_t at, int64_t n) {
                       simd.multiply(a + at, b + at, y + at, n);
                     });
}

Kernel cpu_kernel(Processor& cpu, const AddBias& op, Operands io) {
  const Extent extent = as_matrix(io.shape(0), io.shape(0).size() - op.bias_rank);
  return row_kernel(cpu, extent,
                    [n = extent.columns, x = io.in(0), bias = io.in(1), y = io.out()](const Simd& simd, int64_t row) {
                      simd.add(x + row * n, bias, y + row * n, n);
                    });
}

}  // namespace weft
