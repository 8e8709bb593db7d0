#pragma once

#include "weft/graph/rewrite.h"
#include "weft/sharding/sharded_graph.h"

namespace weft {

/// As `rewrite`. Inputs, and nodes that are kept, keep their shardings; `replace` sets those of what it adds.
void rewrite_sharded(const ShardedGraph& source, ShardedGraph& target, const NodeRewrite& replace);

/// Adds an op to `target`, whose results are sharded as those of `model`, a node of `source`.
std::vector<Tensor> add_sharded_like(const ShardedGraph& source, const Node& model, ShardedGraph& target,
                                     std::shared_ptr<const Op> op, const std::vector<Tensor>& inputs);

}  // namespace weft
