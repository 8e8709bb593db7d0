#include <algorithm>

#include "cuda/kernels/chain.h"
#include "cuda/products/matmul.h"
#include "cuda/products/padded_product.h"
#include "cuda/products/products.h"
#include "weft/device/fused_parts.h"
#include "weft/ops/elementwise.h"

namespace weft::cuda {
namespace {

/// The first `row_rank` dimensions make the rows.
std::pair<int64_t, int64_t> rows_and_columns(const Shape& shape, size_t row_rank) {
  return {element_count(std::span(shape).first(row_rank)), element_count(std::span(shape).subspan(row_rank))};
}

MatmulShape linear_shape(const Linear& op, const KernelCall& call) {
  const size_t row_rank = call.inputs[0].shape.size() - op.in_rank;
  const auto [m, k] = rows_and_columns(call.inputs[0].shape, row_rank);
  const int64_t n = rows_and_columns(call.outputs[0].shape, row_rank).second;
  const FactorLayout weight = op.order == WeightOrder::out_in ? FactorLayout{k, true} : FactorLayout{n};
  return {m, n, k, {k}, weight, n, call.inputs[0].dtype, call.outputs[0].dtype};
}

Kernel product_kernel(Context& context, const MatmulShape& shape, const KernelCall& call,
                      const std::byte* bias = nullptr) {
  const MatmulData data{call.inputs[0].data, call.inputs[1].data, call.outputs[0].data, addend_address(call), bias};
  if (std::optional<Kernel> padded = shape.has_bias ? std::nullopt : bind_padded_product(context, shape, data))
    return std::move(*padded);
  const Matmul product(context, shape);
  return {product.workspace_bytes(), [product, data](std::byte* workspace) { product.run(data, workspace); }};
}

Kernel followed_by(Kernel first, const Kernel& second) {
  return {std::max(first.workspace_bytes, second.workspace_bytes),
          [first = std::move(first.launch), second = second.launch](std::byte* workspace) {
            first(workspace);
            second(workspace);
          }};
}

bool suits_bias_epilogue(const MatmulShape& shape, const KernelCall& next) {
  return dynamic_cast<const AddBias*>(next.op) != nullptr && shape.k > 0 && next.inputs[1].size() == shape.n &&
         shape.result_type == shape.factor_type && next.inputs[1].dtype == shape.result_type &&
         next.outputs[0].dtype == shape.result_type;
}

}  // namespace

Kernel bind_linear(Context& context, const Linear& op, const KernelCall& call) {
  return product_kernel(context, linear_shape(op, call), call);
}

Kernel bind_weight_grad(Context& context, const LinearWeightGrad& op, const KernelCall& call) {
  const auto [k, m] = rows_and_columns(call.inputs[0].shape, op.row_rank);
  const int64_t n = rows_and_columns(call.inputs[1].shape, op.row_rank).second;
  return product_kernel(context, {m, n, k, {m, true}, {n}, n, call.inputs[0].dtype, call.outputs[0].dtype}, call);
}

// cuBLASLt has an epilogue for GELU too. But that reads the sum before it is rounded, whereas a replay reads what was
// stored, so recompute would change the bits.
Kernel bind_fused_linear(Context& context, const Fused& op, const KernelCall& call) {
  const std::vector<KernelCall> parts = calls_of_parts(op, call);
  MatmulShape shape = linear_shape(static_cast<const Linear&>(*parts[0].op), parts[0]);
  Kernel apart =
      followed_by(product_kernel(context, shape, parts[0]), bind_chain(context, std::span(parts).subspan(1)));
  if (parts.size() < 2 || !suits_bias_epilogue(shape, parts[1])) return apart;

  shape.has_bias = true;
  Kernel joined = followed_by(product_kernel(context, shape, parts[0], parts[1].inputs[1].data),
                              bind_chain(context, std::span(parts).subspan(2)));
  // Only addresses show that nothing else reads the product without its bias, and the workspace must not depend on
  // them.
  apart.workspace_bytes = joined.workspace_bytes = std::max(apart.workspace_bytes, joined.workspace_bytes);
  const std::byte* const product = parts[0].outputs[0].data;
  return parts[1].inputs[0].data == product && parts[1].outputs[0].data == product ? joined : apart;
}

}  // namespace weft::cuda
