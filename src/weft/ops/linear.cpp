#include "weft/ops/linear.h"

#include "weft/graph/autodiff.h"

namespace weft {

void Linear::differentiate(Backward& backward) const {
  const Tensor x = backward.input(0);
  const Tensor weight = backward.input(1);
  const Tensor dy = backward.gradient();
  const bool out_first = order == WeightOrder::out_in;
  backward.give(1, [&] {
    return apply_op(LinearWeightGrad(x.rank() - in_rank), {out_first ? dy : x, out_first ? x : dy})[0];
  });
  backward.give(0, [&] { return linear(dy, weight, weight.rank() - in_rank, transposed(order)); });
}

Tensor linear(Tensor x, Tensor weight, size_t in_rank, WeightOrder order) {
  return apply_op(Linear(in_rank, order), {x, weight})[0];
}

}  // namespace weft
