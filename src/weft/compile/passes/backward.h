#pragma once

#include <set>
#include <string>

#include "weft/sharding/sharded_graph.h"

namespace weft {

/// The buffer in which a weight's gradient accumulates.
std::string gradient_name(const std::string& weight);

/// Differentiates the losses of a graph whose reshards are explicit, for the inputs named in
/// `trained`, which are among the `weights`. Each term of a gradient becomes an accumulating output, split like its
/// weight and left partial.
ShardedGraph with_gradients(ShardedGraph forward, const Mesh& mesh, const std::set<std::string>& weights,
                            const std::set<std::string>& trained);

/// The same, but it adds no reshards and needs none.
ShardedGraph differentiated(ShardedGraph forward, const std::set<std::string>& trained);

}  // namespace weft
