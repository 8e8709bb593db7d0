#include "weft/graph/rewrite.h"

#include "weft/base/error.h"

namespace weft {

std::vector<ValueId> rewrite(const Graph& source, Graph& target, const NodeRewrite& replace) {
  std::vector<ValueId> new_ids(source.values().size(), -1);
  for (const ValueId id : source.inputs()) {
    const Value& input = source.value(id);
    new_ids[id] = target.input(input.name, input.type, input.dim_names).id;
  }
  const std::vector<bool> live = live_nodes(source);
  std::vector<Tensor> inputs;
  for (size_t index = 0; index < live.size(); ++index) {
    if (!live[index]) continue;
    const Node& node = source.nodes()[index];
    inputs.clear();
    for (const ValueId id : node.inputs) inputs.push_back(target.tensor(new_ids[id]));
    target.enter(node.place);
    std::vector<Tensor> results = replace(node, inputs);
    if (results.empty()) results = target.add(node.op, inputs);
    for (size_t i = 0; i < results.size(); ++i) {
      const Value& old = source.value(node.outputs[i]);
      if (target.value(results[i].id).type != old.type)
        fail("rewriting {} changed the type of its result", node.op->name());
      if (!old.name.empty() && target.value(results[i].id).name.empty()) {
        target.label(results[i].id, old.name, old.dim_names);
      }
      new_ids[node.outputs[i]] = results[i].id;
    }
  }
  for (const Output& output : source.outputs()) {
    target.output(output, target.tensor(new_ids[output.value]));
  }
  return new_ids;
}

std::optional<ValueId> find_input(const Graph& graph, std::string_view name) {
  for (ValueId index = 0; index < graph.inputs().size(); ++index) {
    if (graph.value(graph.inputs()[index]).name == name) return index;
  }
  return std::nullopt;
}

}  // namespace weft
