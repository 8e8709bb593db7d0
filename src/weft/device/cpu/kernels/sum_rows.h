#pragma once

#include "weft/device/cpu/kernels/kernel.h"

namespace weft {

/// A kernel for out[group] = addend[group] + the sum of that group's rows. `add_row(simd, row, sums)` adds one row,
/// counted over all groups, to `sums`. Runs of a fixed length are summed first, and then their sums in order.
template <typename AddRow>
Kernel sum_rows_kernel(Processor& cpu, int64_t groups, Extent group, Operands io, AddRow add_row) {
  constexpr int64_t run_rows = 64;
  const int64_t runs = ceil_div(group.rows, run_rows), n = group.columns;
  return workspace_kernel<float>(
      groups * runs * n, [=, &cpu, addend = io.any_addend(), out = io.any_out()](float* partial) {
        cpu.for_rows(groups * runs, run_rows * n, [&](int64_t run) {
          const int64_t first = run % runs * run_rows, end = std::min(group.rows, first + run_rows);
          std::fill_n(partial + run * n, n, 0.0f);
          for (int64_t row = first; row < end; ++row)
            add_row(cpu.simd, run / runs * group.rows + row, partial + run * n);
        });
        cpu.for_rows(groups, runs * n, [&](int64_t index) {
          const auto run_sums = [&](int64_t run) { return partial + (index * runs + run) * n; };
          add_rows(cpu.simd, advance_optional(addend, index * n), runs, run_sums, out + index * n, n);
        });
      });
}

}  // namespace weft
