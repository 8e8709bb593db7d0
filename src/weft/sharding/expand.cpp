#include "weft/sharding/expand.h"

#include <algorithm>

#include "weft/graph/rewrite.h"
#include "weft/sharding/axes.h"

namespace weft {

Axes axes_across_whole_factors(const ShardedGraph& sharded, const Node& node) {
  const FactorRule rule = sharded.graph.rule(node);
  const auto is_whole = [&](int factor) { return rule.factors[factor].kind == FactorKind::need_replication; };
  Axes axes;
  for (size_t operand = 0; operand < node.inputs.size(); ++operand) {
    const std::vector<Axes>& dims = sharded.shardings[node.inputs[operand]].dims;
    for (size_t dim = 0; dim < dims.size(); ++dim) {
      if (std::ranges::any_of(rule.operands[operand][dim], is_whole)) append(axes, dims[dim]);
    }
  }
  return axes;
}

Propagated shard_and_expand(Graph graph, const Mesh& mesh, const Annotate& annotate) {
  while (true) {
    Propagated result{.annotations = annotate(graph)};
    result.propagation = propagate(graph, mesh, result.annotations);
    result.sharded = {std::move(graph), result.propagation.shardings};
    const auto needs_expansion = [&](const Node& node) {
      return !node.op->has_kernel() || !axes_across_whole_factors(result.sharded, node).empty();
    };
    if (std::ranges::none_of(result.sharded.graph.nodes(), needs_expansion)) return result;
    bool changed = false;
    graph = {};
    rewrite(result.sharded.graph, graph, [&](const Node& node, const std::vector<Tensor>& inputs) {
      std::vector<Tensor> results = needs_expansion(node) ? node.op->expand(inputs) : std::vector<Tensor>();
      changed |= !results.empty();
      return results;
    });
    if (!changed) return result;
  }
}

}  // namespace weft
