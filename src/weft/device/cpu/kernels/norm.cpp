#include "weft/ops/norm.h"

#include "weft/device/cpu/kernels/sum_rows.h"

namespace weft {
namespace {

Kernel norm_kernel(Processor& cpu, Operands io, float epsilon, const float* bias, float* means) {
  const Extent extent = as_matrix(io.shape(0));
  const int64_t n = extent.columns;
  return row_kernel(
      cpu, extent,
      [=, x = io.in(0), weight = io.in(1), y = io.out(0), rstds = io.out(1)](const Simd& simd, int64_t row) {
        const RowStatistics statistics = simd.normalize(x + row * n, weight, bias, epsilon, y + row * n, n);
        rstds[row] = statistics.rstd;
        if (means) means[row] = statistics.mean;
      });
}

/// The forward pass's statistics, which are a gradient op's last inputs.
struct SavedStatistics {
  SavedStatistics(const NormGrad& op, Operands io, size_t first)
      : rstds(io.in(first)), means(op.centered ? io.in(first + 1) : nullptr) {}
  RowStatistics operator[](int64_t row) const { return {means ? means[row] : 0, rstds[row]}; }

  const float *rstds, *means;
};

}  // namespace

Kernel cpu_kernel(Processor& cpu, const RmsNorm& op, Operands io) {
  return norm_kernel(cpu, io, op.epsilon, nullptr, nullptr);
}

Kernel cpu_kernel(Processor& cpu, const LayerNorm& op, Operands io) {
  return norm_kernel(cpu, io, op.epsilon, io.in(2), io.out(2));
}

Kernel cpu_kernel(Processor& cpu, const NormInputGrad& op, Operands io) {
  const Extent extent = as_matrix(io.shape(0));
  const SavedStatistics saved(op, io, 3);
  const float *dy = io.in(0), *x = io.in(1), *weight = io.in(2), *addend = io.addend();
  return row_kernel(cpu, extent, [=, &op, dx = io.out()](const Simd& simd, int64_t row) {
    const int64_t n = extent.columns, at = row * n;
    simd.norm_input_grad(dy + at, x + at, weight, saved[row], op.centered, advance_optional(addend, at), dx + at, n);
  });
}

Kernel cpu_kernel(Processor& cpu, const NormWeightGrad& op, Operands io) {
  const Extent extent = as_matrix(io.shape(0));
  const SavedStatistics saved(op, io, 2);
  const int64_t n = extent.columns;
  return sum_rows_kernel(cpu, 1, extent, io,
                         [=, dy = io.in(0), x = io.in(1)](const Simd& simd, int64_t row, float* sums) {
                           simd.add_norm_weight_grad(dy + row * n, x + row * n, saved[row], sums, n);
                         });
}

}  // namespace weft
