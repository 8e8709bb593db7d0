// After this pass, every rank can run each node other than a Reshard on its own parts alone.
//
// A partial result stays partial until a node needs it whole. Add does not, so the terms of a sum are reduced once.
// Nor does an op that passes partial sums. Outputs may be left partial.
#pragma once

#include <set>
#include <string>

#include "weft/sharding/sharded_graph.h"

namespace weft {

/// Whether ranks may split this factor of a node.
using SplitRule = bool (*)(const Node& node, const FactorRule& rule, int factor);

/// `wanted` gives each value's split. Only the inputs' partial axes are read. `weights` names the inputs that should
/// stay where they are, if moving other values can serve. Under `may_split`, an Add takes whole terms, and what goes
/// into an accumulator stays split as it is made.
ShardedGraph insert_reshards(const ShardedGraph& wanted, const Mesh& mesh, const std::set<std::string>& weights = {},
                             SplitRule may_split = nullptr);

/// The partial axes of both.
Axes partial_union(const Mesh& mesh, const Sharding& a, const Sharding& b);

}  // namespace weft
