#include "weft/ops/dropout.h"

#include "weft/device/cpu/kernels/kernel.h"

namespace weft {

SpanKernel span_kernel(const Simd& simd, const Dropout& op, Operands io) {
  const int64_t n = io.shape(0).back(), first_column = io.call.inputs[0].origin.back();
  const DropoutRule rule = dropout_rule(op.mask.probability);
  return {io.size(0), 1,
          [=, &simd, salt = op.mask.salt, x = io.any_in(0), keys = io.ints(1), y = io.any_out()](int64_t begin,
                                                                                                 int64_t end) {
            for_row_pieces(begin, end, n, [&](int64_t row, int64_t column, int64_t count) {
              const int64_t at = row * n + column;
              simd.dropout(rule, dropout_row_key(salt, keys[row]), first_column + column, x + at, y + at, count);
            });
          }};
}

}  // namespace weft
