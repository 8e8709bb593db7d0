#include "weft/ops/embedding.h"

#include "weft/graph/autodiff.h"

namespace weft {

void Embedding::differentiate(Backward& backward) const {
  const EmbeddingGrad op(backward.input(1).shape()[0], padding_id);
  backward.give(1, [&] { return apply_op(op, {backward.input(0), backward.gradient()})[0]; });
}

Tensor embedding(Tensor ids, Tensor table, int64_t padding_id) {
  return apply_op(Embedding(padding_id), {ids, table})[0];
}

}  // namespace weft
