#include "weft/ops/reduce.h"

#include "weft/graph/autodiff.h"

namespace weft {

void Sum::differentiate(Backward& backward) const {
  const Shape shape = backward.input(0).shape();
  const auto summed = std::span(shape).subspan(first, count);
  backward.give(0, broadcast(backward.gradient(), first, Shape(summed.begin(), summed.end())));
}

void Broadcast::differentiate(Backward& backward) const {
  backward.give(0, sum(backward.gradient(), first, sizes.size()));
}

Tensor sum(Tensor x, size_t first, size_t count) { return apply_op(Sum(first, count), {x})[0]; }
Tensor broadcast(Tensor x, size_t first, Shape sizes) { return apply_op(Broadcast(first, std::move(sizes)), {x})[0]; }
Tensor sum_squares(Tensor x) { return apply_op(SumSquares{}, {x})[0]; }

}  // namespace weft
