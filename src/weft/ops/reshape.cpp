#include "weft/ops/reshape.h"

#include "weft/base/error.h"
#include "weft/graph/autodiff.h"

namespace weft {

std::vector<TensorType> Reshape::infer(Types inputs) const {
  if (element_count(inputs[0].shape) != element_count(shape)) {
    fail("reshape: {} and {} differ in size", to_string(inputs[0]), to_string(shape));
  }
  return {{inputs[0].dtype, shape}};
}

void Reshape::differentiate(Backward& backward) const {
  backward.give(0, reshape(backward.gradient(), backward.input(0).shape()));
}

std::vector<TensorType> Slice::infer(Types inputs) const {
  if (inputs[0].shape.size() != window.shape.size() || window.origin.size() != window.shape.size()) {
    fail("slice: the window {} needs one size for each dimension of {}", to_string(window.shape), to_string(inputs[0]));
  }
  return {{inputs[0].dtype, window.shape}};
}

FactorRule Slice::rule(Types inputs) const {
  FactorRule rule = elementwise_rule(inputs[0].shape, 1);
  rule.role = OpRole::compute;
  for (size_t dim = 0; dim < window.shape.size(); ++dim) {
    const bool moves = window.origin[dim] != 0 || window.shape[dim] != inputs[0].shape[dim];
    if (moves) rule.factors[dim].kind = FactorKind::permutation;
  }
  return rule;
}

void Slice::differentiate(Backward& backward) const {
  Box inverse{window.origin, backward.input(0).shape()};
  for (int64_t& start : inverse.origin) start = -start;
  backward.give(0, slice(backward.gradient(), inverse));
}

Tensor reshape(Tensor x, Shape shape) { return apply_op(Reshape(std::move(shape)), {x})[0]; }
Tensor slice(Tensor x, Box window) { return apply_op(Slice(std::move(window)), {x})[0]; }

}  // namespace weft
