#include "weft/device/cpu/kernels/dropout_keys.h"
#include "weft/device/cpu/kernels/global_rows.h"
#include "weft/device/cpu/kernels/kernel.h"

namespace weft {

Kernel cpu_kernel(Processor& cpu, const Dropout& op, Operands io) {
  const GlobalRows sample(io.call.inputs[0], 1);
  const int64_t rows = sample.rows(), n = sample.columns();
  return row_kernel(cpu, {io.size(1) * rows, n},
                    [=, mask = op.mask, x = io.in(0), keys = io.ints(1), y = io.out()](const Simd& simd, int64_t row) {
                      const uint32_t key = dropout_row_key(mask, keys[row / rows], sample.global_row(row % rows));
                      simd.dropout(dropout_rule(mask), key, sample.first_column(), x + row * n, y + row * n, n);
                    });
}

}  // namespace weft
