#include "weft/sharding/expand.h"

#include <set>

#include "weft/graph/rewrite.h"

namespace weft {
namespace {

bool splits_a_whole_factor(const ShardedGraph& sharded, const Node& node) {
  const FactorRule rule = sharded.graph.rule(node);
  for (size_t operand = 0; operand < node.inputs.size(); ++operand) {
    const std::vector<Axes>& dims = sharded.shardings[node.inputs[operand]].dims;
    for (size_t dim = 0; dim < dims.size(); ++dim) {
      for (const int factor : rule.operands[operand][dim]) {
        if (!dims[dim].empty() && rule.factors[factor].kind == FactorKind::need_replication) return true;
      }
    }
  }
  return false;
}

}  // namespace

std::optional<Graph> expand_split_ops(const ShardedGraph& sharded) {
  std::set<const Node*> split;
  for (const Node& node : sharded.graph.nodes()) {
    if (splits_a_whole_factor(sharded, node)) split.insert(&node);
  }
  if (split.empty()) return std::nullopt;
  Graph expanded;
  bool changed = false;
  rewrite(sharded.graph, expanded, [&](const Node& node, const std::vector<Tensor>& inputs) {
    std::vector<Tensor> results;
    if (split.contains(&node)) results = node.op->expand(inputs);
    changed |= !results.empty();
    return results;
  });
  return changed ? std::optional(std::move(expanded)) : std::nullopt;
}

}  // namespace weft
