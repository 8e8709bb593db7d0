#pragma once

#include <vector>

#include "weft/graph/op.h"
#include "weft/sharding/sharding.h"

namespace weft {

struct ShardedTensor {
  TensorType type;
  Sharding sharding;
  /// A weight, which is laid out as it is on purpose: moving it is the last resort. For its gradient, a result,
  /// being partial over axes that do not split it is free.
  bool pinned = false;
};

/// Shardings under which every rank can run an op on its own parts. Operands are never partial.
struct OpSharding {
  std::vector<Sharding> operands;
  std::vector<Sharding> results;
};

/// Gives each factor its axes so that the reshards around the op are cheapest: from the operands as they are, and to
/// the results as they are wanted. Factors that need replication or permute stay whole. The axes that any of
/// `kept_whole` would get go to another factor, if one has room.
OpSharding choose_op_sharding(const Mesh& mesh, const FactorRule& rule, std::span<const ShardedTensor> operands,
                              std::span<const ShardedTensor> results, std::span<const int> kept_whole = {});

}  // namespace weft
