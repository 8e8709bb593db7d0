#include "weft/ops/dropout.h"

#include "weft/graph/autodiff.h"

namespace weft {

void Dropout::differentiate(Backward& backward) const {
  backward.give(0, dropout(backward.gradient(), backward.input(1), mask));
}

Tensor dropout(Tensor x, Tensor keys, DropoutMask mask) {
  return mask.probability == 0 ? x : apply_op(Dropout(mask), {x, keys})[0];
}

}  // namespace weft
