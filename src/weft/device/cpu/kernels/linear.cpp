#include "weft/ops/linear.h"

#include "weft/device/cpu/kernels/kernel.h"
#include "weft/device/cpu/matmul.h"

namespace weft {
namespace {

AnyProduct into_result(Operands io, AnyProduct product) {
  product.addend = io.any_addend();
  product.c = io.any_out();
  product.c_stride = product.n;
  return product;
}

Kernel product_kernel(Processor& cpu, const AnyProduct& product) {
  return plain_kernel([&cpu, product] { matmul(cpu, product); });
}

}  // namespace

AnyProduct product_of(const Linear& op, Operands io) {
  const size_t row_rank = io.shape(0).size() - op.in_rank;
  const auto [m, k] = as_matrix(io.shape(0), row_rank);
  const int64_t n = as_matrix(io.call.outputs[0].shape, row_rank).columns;
  const AnyMatrix weight =
      op.order == WeightOrder::out_in ? AnyMatrix{io.any_in(1), k}.transposed() : AnyMatrix{io.any_in(1), n};
  return into_result(io, {m, n, k, {io.any_in(0), k}, weight});
}

Kernel cpu_kernel(Processor& cpu, const Linear& op, Operands io) { return product_kernel(cpu, product_of(op, io)); }

Kernel cpu_kernel(Processor& cpu, const LinearWeightGrad& op, Operands io) {
  const auto [k, m] = as_matrix(io.shape(0), op.row_rank);
  const int64_t n = as_matrix(io.shape(1), op.row_rank).columns;
  return product_kernel(cpu, into_result(io, {m, n, k, AnyMatrix{io.any_in(0), m}.transposed(), {io.any_in(1), n}}));
}

}  // namespace weft
