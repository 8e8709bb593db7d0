#pragma once

#include <optional>

#include "weft/sharding/sharded_graph.h"

namespace weft {

/// Replaces each fused op whose input is split along a factor that the op needs whole by its smaller ops, which spares
/// gathering that input. Returns nothing if there is no such op. The new graph must be propagated again.
std::optional<Graph> expand_split_ops(const ShardedGraph& sharded);

}  // namespace weft
