#include "weft/stablehlo/solve.h"

#include "weft/stablehlo/settle.h"

namespace weft::stablehlo {
namespace {

/// A StableHLO op in a Graph. It can be sharded, but not run.
struct ForeignOp final : Op {
  ForeignOp(const FlatOp& op, std::vector<TensorType> results) : op(op), results(std::move(results)) {}
  std::string_view name() const override { return op.source->name; }
  std::vector<TensorType> infer(Types /*inputs*/) const override { return results; }
  FactorRule rule(Types /*inputs*/) const override { return op.rule; }

  const FlatOp& op;
  std::vector<TensorType> results;
};

/// Returns the graph's id of each of the program's values.
std::vector<ValueId> build_graph(const FlatProgram& program, Graph& graph) {
  std::vector<ValueId> ids(program.values.size(), -1);
  const auto tensor_of = [&](ValueId id) {
    if (ids[id] < 0) ids[id] = graph.input(program.values[id].name(), program.values[id].type).id;
    return graph.tensor(ids[id]);
  };
  for (const FlatOp& op : program.ops) {
    std::vector<Tensor> inputs;
    for (const ValueId id : op.inputs) inputs.push_back(tensor_of(id));
    std::vector<TensorType> types;
    for (const ValueId id : op.outputs) types.push_back(program.values[id].type);
    const std::vector<Tensor> results = graph.add(std::make_shared<ForeignOp>(op, std::move(types)), inputs);
    for (size_t i = 0; i < results.size(); ++i) ids[op.outputs[i]] = results[i].id;
  }
  for (ValueId id = 0; id < ids.size(); ++id) graph.label(tensor_of(id).id, program.values[id].name(), {});
  return ids;
}

}  // namespace

std::vector<Sharding> propagate_program(const FlatProgram& program, Strategy strategy) {
  Graph graph;
  const std::vector<ValueId> ids = build_graph(program, graph);
  Annotations annotations{.groups = program.groups};
  for (std::vector<ValueId>& group : annotations.groups) {
    for (ValueId& member : group) member = ids[member];
  }
  for (size_t id = 0; id < ids.size(); ++id) {
    if (const std::optional<Annotation>& annotation = program.values[id].annotation) {
      annotations.values[ids[id]] = *annotation;
    }
  }
  const Propagation propagation = propagate(graph, program.mesh, annotations, strategy);
  std::vector<Sharding> shardings;
  for (const ValueId id : ids) shardings.push_back(propagation.shardings[id]);
  settle(program, shardings);
  return shardings;
}

}  // namespace weft::stablehlo
