#include "weft/device/cpu/kernels/dropout_keys.h"
#include "weft/device/cpu/kernels/kernel.h"

namespace weft {

Kernel cpu_kernel(Processor& cpu, const Dropout& op, Operands io) {
  const Extent extent = as_matrix(io.shape(0));
  const int64_t n = extent.columns, first_column = io.call.inputs[0].origin.back();
  return row_kernel(cpu, extent,
                    [=, mask = op.mask, x = io.in(0), keys = io.ints(1), y = io.out()](const Simd& simd, int64_t row) {
                      const uint32_t key = dropout_row_key(mask, keys[row]);
                      simd.dropout(dropout_rule(mask), key, first_column, x + row * n, y + row * n, n);
                    });
}

}  // namespace weft
