#include "cuda/matmuls/matmuls.h"

#include "cuda/binders.h"

namespace weft::cuda {

std::optional<Kernel> bind_matmul(Context& context, const KernelCall& call) {
  if (const auto* op = dynamic_cast<const DenseMatmul*>(call.op)) return bind_dense(context, *op, call);
  if (const auto* op = dynamic_cast<const GroupedLinear*>(call.op)) return bind_grouped_linear(context, *op, call);
  const auto* fused = dynamic_cast<const Fused*>(call.op);
  if (fused != nullptr && dynamic_cast<const Linear*>(fused->parts[0].op.get()) != nullptr)
    return bind_fused_linear(context, *fused, call);
  if (typeid(*call.op) == typeid(GroupedWeightGrad)) return bind_grouped_weight_grad(context, call);
  if (const auto* op = dynamic_cast<const HeadOp*>(call.op)) return bind_fused_loss(context, *op, call);
  return std::nullopt;
}

}  // namespace weft::cuda
