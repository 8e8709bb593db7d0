#include "weft/ops/elementwise.h"

#include "weft/graph/autodiff.h"
#include "weft/ops/reduce.h"

namespace weft {

void Add::differentiate(Backward& backward) const {
  backward.give(0, backward.gradient());
  backward.give(1, backward.gradient());
}

void Multiply::differentiate(Backward& backward) const {
  backward.give(0, [&] { return multiply(backward.gradient(), backward.input(1)); });
  backward.give(1, [&] { return multiply(backward.gradient(), backward.input(0)); });
}

void AddBias::differentiate(Backward& backward) const {
  const Tensor gradient = backward.gradient();
  backward.give(1, [&] { return sum(gradient, 0, gradient.rank() - bias_rank); });
  backward.give(0, gradient);
}

Tensor add(Tensor a, Tensor b) { return apply_op(Add{}, {a, b})[0]; }
Tensor multiply(Tensor a, Tensor b) { return apply_op(Multiply{}, {a, b})[0]; }
Tensor add_bias(Tensor x, Tensor bias) { return apply_op(AddBias(bias.rank()), {x, bias})[0]; }

}  // namespace weft
