#include "weft/compile/passes/hoist.h"

#include <fmt/core.h>
#include <algorithm>

#include "weft/compile/pipeline/stage_ops.h"
#include "weft/ops/elementwise.h"
#include "weft/sharding/sharded_rewrite.h"

namespace weft {

bool hoist_weight_work(Module& module, ShardedGraph& stage, const std::set<std::string>& weights,
                       const std::string& name) {
  const Graph& graph = stage.graph;
  Graph typed = graph;
  if (module.options().precision == Precision::mixed)
    assign_mixed_types(typed, [&](const std::string& buffer) { return module.used_type(buffer); });

  ShardedGraph once, rest;
  std::vector<bool> is_steady(graph.values().size());
  std::vector<Tensor> in_once(is_steady.size()), in_rest(is_steady.size());
  const auto as_input = [&](ShardedGraph& target, ValueId id, const std::string& buffer) {
    return target.set(target.graph.input(buffer, graph.value(id).type), stage.shardings[id]);
  };
  for (const ValueId id : graph.inputs()) {
    const std::string& buffer = graph.value(id).name;
    is_steady[id] = weights.contains(buffer);
    if (is_steady[id]) in_once[id] = as_input(once, id, buffer);
    if (!is_steady[id] || module.buffers().at(buffer).sharding == stage.shardings[id])
      in_rest[id] = as_input(rest, id, buffer);
  }
  const auto hand_over = [&](ValueId id) {
    const std::string buffer = fmt::format("{}.{}", name, id);
    module.declare(buffer, {typed.value(id).type, stage.shardings[id], BufferKind::generation});
    // Gathers that share a scope would all be held at once.
    once.graph.enter({buffer});
    once.graph.output(buffer, once.set(apply_op(Copy(), {in_once[id]})[0], stage.shardings[id]));
    return as_input(rest, id, buffer);
  };
  for (const Node& node : graph.nodes()) {
    const bool moves =
        node.as<MessageOp>() == nullptr && std::ranges::all_of(node.inputs, [&](ValueId id) { return is_steady[id]; });
    ShardedGraph& target = moves ? once : rest;
    std::vector<Tensor>& copies = moves ? in_once : in_rest;
    std::vector<Tensor> inputs;
    for (const ValueId id : node.inputs)
      inputs.push_back(copies[id].graph != nullptr ? copies[id] : copies[id] = hand_over(id));
    target.graph.enter(node.place);
    const std::vector<Tensor> results = add_sharded_like(stage, node, target, node.op, inputs);
    for (size_t i = 0; i < results.size(); ++i) {
      copies[node.outputs[i]] = results[i];
      is_steady[node.outputs[i]] = moves;
    }
  }
  if (once.graph.outputs().empty()) return false;
  for (const Output& output : graph.outputs()) rest.graph.output(output, in_rest[output.value]);
  module.add_graph(name, once);
  stage = std::move(rest);
  return true;
}

}  // namespace weft
