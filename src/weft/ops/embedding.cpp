#include "weft/ops/embedding.h"

#include "weft/graph/autodiff.h"

namespace weft {

void Embedding::differentiate(Backward& backward) const {
  const EmbeddingGrad op(backward.input(1).shape()[0]);
  backward.give(1, [&] { return apply_op(op, {backward.input(0), backward.gradient()})[0]; });
}

Tensor embedding(Tensor ids, Tensor table) { return apply_op(Embedding{}, {ids, table})[0]; }

}  // namespace weft
