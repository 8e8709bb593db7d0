#pragma once

#include <functional>
#include <optional>
#include <string_view>

#include "weft/graph/graph.h"

namespace weft {

/// Given a node and its inputs in the new graph, returns what replaces its results, or nothing to keep the node.
using NodeRewrite = std::function<std::vector<Tensor>(const Node&, const std::vector<Tensor>&)>;

/// Copies what the outputs of `source` depend on into the empty graph `target`, passing each node through `replace`.
/// Labels carry over. Returns the new id of each value, or -1 for one that was dropped.
std::vector<ValueId> rewrite(const Graph& source, Graph& target, const NodeRewrite& replace);

/// The id that the input of this name has after a rewrite, which numbers the inputs first.
std::optional<ValueId> find_input(const Graph& graph, std::string_view name);

}  // namespace weft
