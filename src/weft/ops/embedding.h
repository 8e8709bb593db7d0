// A rank may hold only some rows of the table. Ids of other rows then give zeros, and add no gradient.
#pragma once

#include "weft/graph/einsum_op.h"
#include "weft/graph/graph.h"

namespace weft {

/// (ids, table) -> rows
struct Embedding final : EinsumOp {
  std::string_view name() const override { return "embedding"; }
  Signature signature() const override { return {"#R,ve->Re"}; }
  void differentiate(Backward& backward) const override;
};

/// (ids, dy) -> dtable
struct EmbeddingGrad final : EinsumOp {
  explicit EmbeddingGrad(int64_t rows) : rows(rows) {}
  std::string_view name() const override { return "embedding_grad"; }
  Signature signature() const override { return {.equation = "#R,Re->ve", .sizes = {{'v', {rows}}}}; }
  bool takes_addend(size_t /*result*/) const override { return true; }

  int64_t rows;
};

Tensor embedding(Tensor ids, Tensor table);

}  // namespace weft
