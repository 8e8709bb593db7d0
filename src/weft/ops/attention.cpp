#include "weft/ops/attention.h"

#include "weft/graph/autodiff.h"

namespace weft {
namespace {

/// One product over the causal half of the scores.
double causal_product_flops(const Shape& q) {
  return static_cast<double>(element_count(q)) * static_cast<double>(q[1] + 1);
}

}  // namespace

double Attention::flops(Types inputs) const { return 2 * causal_product_flops(inputs[0].shape); }

// Making the scores again is not counted, as MFU leaves recomputation out.
double AttentionGrad::flops(Types inputs) const { return 4 * causal_product_flops(inputs[0].shape); }

void Attention::differentiate(Backward& backward) const {
  std::vector<Tensor> inputs = backward.inputs();
  inputs.insert(inputs.begin() + 3, {backward.result(0), backward.result(1), backward.gradient()});
  const std::vector<Tensor> gradients = apply_op(AttentionGrad(scale, dropout), inputs);
  for (size_t i = 0; i < gradients.size(); ++i) backward.give(i, gradients[i]);
}

Tensor attention(Tensor q, Tensor k, Tensor v, float scale, Tensor keys, DropoutMask dropout) {
  const Attention op(scale, dropout);
  return apply_op(op, op.drops() ? std::vector{q, k, v, keys} : std::vector{q, k, v})[0];
}

}  // namespace weft
