#pragma once

#include <vector>

#include "weft/graph/graph.h"

namespace weft {

/// For each node, the nodes that must be done before it: those that make its inputs, and those whose order decides how
/// a sum is rounded. Any order that keeps to these gives the same bits.
std::vector<std::vector<NodeId>> find_predecessors(const Graph& graph);

}  // namespace weft
