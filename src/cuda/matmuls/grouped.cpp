// One matmul for each expert. Their sizes change from launch to launch, so these kernels choose their algorithms as
// they run. Unless the caller keeps count of the rows, they must wait for the GPU to do so.
#include <algorithm>
#include <numeric>
#include <span>
#include <vector>

#include "cuda/kernels/sort.h"
#include "cuda/matmuls/matmul.h"
#include "cuda/matmuls/matmuls.h"

namespace weft::cuda {
namespace {

/// The workspace cannot be fitted to algorithms that are yet to be chosen. This is what NVIDIA recommends for the A100.
constexpr size_t expert_workspace = 4 << 20;

struct ExpertMatmul {
  MatmulShape shape;
  /// In elements.
  int64_t a_start, b_start, result_start;
};

/// `gemm_of(expert, first row, rows)` gives an ExpertMatmul, whose starts are multiples of `start_unit`.
template <typename GemmOf>
Kernel grouped_kernel(Context& context, const KernelCall& call, int64_t start_unit, GemmOf gemm_of) {
  const DeviceTensor &a = call.inputs[0], &b = call.inputs[1], &result = call.outputs[0];
  const HeldIds ids{call.inputs[2].as<int32_t>(), call.inputs[2].size(), a.origin[0], a.shape[0]};
  if (ids.held == 0) return {0, [](std::byte* /*workspace*/) {}};
  const auto factor_bytes = static_cast<int64_t>(byte_size(a.dtype));
  const auto result_bytes = static_cast<int64_t>(byte_size(result.dtype));
  const bool rounds_to_fp8 = static_cast<const MatmulOp*>(call.op)->quantization == Quantization::fp8;
  MatmulShape largest = gemm_of(0, 0, a.size() / std::max<int64_t>(1, a.shape.back())).shape;
  largest.rounds_to_fp8 = rounds_to_fp8;
  // The sort's memory is free again once the counts are on the host.
  return {std::max(sort_bytes(ids), Matmul::rounded_bytes(largest) + expert_workspace),
          [=, &context, accum_input = accum_input_address(call), known = call.expert_starts,
           own_starts = std::vector<int32_t>(ids.held + 1)](std::byte* workspace) mutable {
            context.mark_dynamic();
            if (!known) {
              context.read_counts(std::as_writable_bytes(std::span(own_starts)),
                                  reinterpret_cast<const std::byte*>(sort_ids(ids, workspace, context.stream).starts));
            }
            const std::span<const int32_t> starts = known ? known() : own_starts;
            for (int64_t expert = 0; expert < ids.held; ++expert) {
              ExpertMatmul own = gemm_of(expert, starts[expert], starts[expert + 1] - starts[expert]);
              own.shape.factor_type = a.dtype;
              own.shape.result_type = result.dtype;
              own.shape.offset_unit = start_unit;
              own.shape.rounds_to_fp8 = rounds_to_fp8;
              const int64_t at = own.result_start * result_bytes;
              Matmul(context, own.shape, expert_workspace)
                  .run({a.data + own.a_start * factor_bytes, b.data + own.b_start * factor_bytes, result.data + at,
                        accum_input != nullptr ? accum_input + at : nullptr},
                       workspace);
            }
          }};
}

}  // namespace

Kernel bind_grouped_linear(Context& context, const GroupedLinear& op, const KernelCall& call) {
  const int64_t k = call.inputs[0].shape.back(), n = call.outputs[0].shape.back();
  const FactorLayout weight = op.order == WeightOrder::out_in ? FactorLayout{k, true} : FactorLayout{n};
  return grouped_kernel(context, call, std::gcd(k, n), [=](int64_t expert, int64_t first, int64_t rows) {
    return ExpertMatmul{{rows, n, k, {k}, weight, n}, first * k, expert * k * n, first * n};
  });
}

Kernel bind_grouped_weight_grad(Context& context, const KernelCall& call) {
  const int64_t m = call.inputs[0].shape.back(), n = call.inputs[1].shape.back();
  return grouped_kernel(context, call, std::gcd(m, n), [=](int64_t expert, int64_t first, int64_t rows) {
    return ExpertMatmul{{m, n, rows, {m, true}, {n}, n}, first * m, first * n, expert * m * n};
  });
}

}  // namespace weft::cuda
