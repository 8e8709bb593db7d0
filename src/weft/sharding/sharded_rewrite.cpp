#include "weft/sharding/sharded_rewrite.h"

namespace weft {

void rewrite_sharded(const ShardedGraph& source, ShardedGraph& target, const NodeRewrite& replace) {
  // A rewrite numbers the inputs first, in their order.
  for (const ValueId id : source.graph.inputs()) target.shardings.push_back(source.shardings[id]);
  rewrite(source.graph, target.graph, [&](const Node& node, const std::vector<Tensor>& inputs) {
    std::vector<Tensor> results = replace(node, inputs);
    if (results.empty()) results = add_sharded_like(source, node, target, node.op, inputs);
    return results;
  });
}

std::vector<Tensor> add_sharded_like(const ShardedGraph& source, const Node& model, ShardedGraph& target,
                                     std::shared_ptr<const Op> op, const std::vector<Tensor>& inputs) {
  std::vector<Tensor> results = target.graph.add(std::move(op), inputs);
  for (size_t i = 0; i < results.size(); ++i) target.set(results[i], source.shardings[model.outputs[i]]);
  return results;
}

}  // namespace weft
