// What the kernels of compile/passes/exact_ops.h share.
#pragma once

#include <algorithm>
#include <functional>

#include "weft/base/binned.h"
#include "weft/compile/passes/exact_ops.h"
#include "weft/device/cpu/kernels/kernel.h"

namespace weft {

/// Binned sums that a kernel adds to.
struct BinnedResult {
  BinnedResult(const ExactSum& op, Operands io)
      : sums(io.call.outputs[0].as<Binned>()), digit_bits(op.digit_bits), is_new(io.accum_input() == nullptr) {}

  /// Makes so many sums 0 if they are new.
  void start(Processor& cpu, int64_t first, int64_t count) const;

  /// Of add_products.
  static int64_t workspace_floats(int64_t m, int64_t n) { return std::min(m, band_rows(n)) * n; }
  /// Adds each matmul, which needs no C, as one term to the m × n sums from `first` on.
  void add_products(Processor& cpu, int64_t first, int64_t m, int64_t n, int64_t count,
                    const std::function<AnyGemm(int64_t)>& gemm_at, float* workspace) const;

  Binned* sums;
  int digit_bits;
  /// Whether they hold nothing yet.
  bool is_new;

 private:
  /// All terms pass over a band while it is cached.
  static int64_t band_rows(int64_t n) { return std::max<int64_t>(768, (1 << 20) / std::max<int64_t>(1, n)); }
};

/// For a call whose result is binned. `bind` gives the kernel of a plain op.
Kernel binned_kernel(Processor& cpu, Operands io, const std::function<Kernel(const KernelCall&)>& bind);

Kernel exact_kernel(Processor& cpu, const struct Combine& op, Operands io, BinnedResult result);
Kernel exact_kernel(Processor& cpu, const struct GroupedWeightGrad& op, Operands io, BinnedResult result);
Kernel cpu_kernel(Processor& cpu, const RoundSum& op, Operands io);
Kernel cpu_kernel(Processor& cpu, const SquareDigits& op, Operands io);
Kernel cpu_kernel(Processor& cpu, const FromDigits& op, Operands io);

}  // namespace weft
