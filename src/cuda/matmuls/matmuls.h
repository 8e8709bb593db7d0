// The binders behind bind_product.
#pragma once

#include "cuda/context.h"
#include "weft/device/device.h"
#include "weft/ops/experts.h"
#include "weft/ops/fused.h"
#include "weft/ops/loss.h"

namespace weft::cuda {

Kernel bind_dense(Context& context, const DenseMatmul& op, const KernelCall& call);
/// The first part is a Linear.
Kernel bind_fused_linear(Context& context, const Fused& op, const KernelCall& call);

Kernel bind_grouped_linear(Context& context, const GroupedLinear& op, const KernelCall& call);
Kernel bind_grouped_weight_grad(Context& context, const KernelCall& call);

Kernel bind_fused_loss(Context& context, const HeadOp& op, const KernelCall& call);

/// Null if nothing is added to that result.
inline std::byte* accum_input_address(const KernelCall& call, size_t result = 0) {
  return result < call.accum_inputs.size() ? call.accum_inputs[result] : nullptr;
}

}  // namespace weft::cuda
