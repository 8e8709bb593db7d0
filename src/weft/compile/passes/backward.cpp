#include "weft/compile/passes/backward.h"

#include <algorithm>

#include "weft/graph/autodiff.h"
#include "weft/ops/elementwise.h"
#include "weft/ops/fill.h"
#include "weft/sharding/axes.h"
#include "weft/sharding/explicit_reshards.h"

namespace weft {
namespace {

/// Each dimension is split as it is in the first operand that splits it.
Sharding sharding_from_operands(const ShardedGraph& sharded, ValueId id) {
  const Graph& graph = sharded.graph;
  const Node& node = graph.nodes()[graph.value(id).producer];
  const FactorRule rule = graph.rule(node);
  const TensorFactors& factors = rule.results[std::ranges::find(node.outputs, id) - node.outputs.begin()];
  Sharding sharding = Sharding::replicated(factors.size());
  for (size_t operand = 0; operand < node.inputs.size(); ++operand) {
    for (size_t dim = 0; dim < rule.operands[operand].size(); ++dim) {
      const Axes& axes = sharded.shardings[node.inputs[operand]].dims[dim];
      const size_t same = std::ranges::find(factors, rule.operands[operand][dim]) - factors.begin();
      if (same < factors.size() && sharding.dims[same].empty() && !clash(axes, splitting_axes(sharding)))
        sharding.dims[same] = axes;
    }
  }
  return sharding;
}

/// Makes again, from side results, whatever the forward pass makes of their originals. Each is then a side result too.
void follow_side_results(Graph& graph, size_t forward_nodes, Gradients& gradients) {
  std::unordered_map<ValueId, ValueId>& copies = gradients.side_results;
  for (size_t index = 0; index < forward_nodes; ++index) {
    if (std::ranges::none_of(graph.nodes()[index].inputs, [&](ValueId id) { return copies.contains(id); })) continue;
    const Node node = graph.nodes()[index];  // a copy, because adding nodes moves the original
    std::vector<Tensor> inputs;
    for (const ValueId id : node.inputs) inputs.push_back(graph.tensor(copies.contains(id) ? copies.at(id) : id));
    graph.enter(node.place.during(Phase::input_gradient));
    for (size_t i = 0; const Tensor& copy : graph.add(node.op, inputs)) copies[node.outputs[i++]] = copy.id;
  }
  for (const auto& [original, copy] : copies) gradients.primal_of.emplace(copy, original);
}

}  // namespace

std::string gradient_name(const std::string& weight) { return "gradient." + weight; }

ShardedGraph with_gradients(ShardedGraph forward, const Mesh& mesh, const std::set<std::string>& weights,
                            const std::set<std::string>& trained) {
  return insert_reshards(differentiated(std::move(forward), trained), mesh, weights);
}

ShardedGraph differentiated(ShardedGraph forward, const std::set<std::string>& trained) {
  Graph& graph = forward.graph;
  std::vector<Tensor> sources;
  for (const ValueId id : graph.inputs()) {
    if (trained.contains(graph.value(id).name)) sources.push_back(graph.tensor(id));
  }
  const std::vector<Output> outputs = graph.release_outputs();
  graph.enter(graph.place().during(Phase::input_gradient));
  std::vector<Tensor> losses;
  for (const Output& output : outputs) {
    if (output.is_loss) losses.push_back(graph.tensor(output.value));
  }
  const size_t forward_nodes = graph.nodes().size();
  Gradients gradients = differentiate(losses, fill(graph, {}, 1), sources, add);
  follow_side_results(graph, forward_nodes, gradients);

  for (const Output& output : outputs) {
    const auto copy = gradients.side_results.find(output.value);
    const ValueId value = copy == gradients.side_results.end() ? output.value : copy->second;
    graph.output(output, graph.tensor(value));
  }
  for (size_t i = 0; i < sources.size(); ++i) {
    for (const Tensor& term : gradients.terms[i])
      graph.output(gradient_name(graph.value(sources[i].id).name), term, true);
  }

  // A gradient or a side result is split as its value is. What is left is the steps within an op's gradient.
  for (auto id = static_cast<ValueId>(forward.shardings.size()); id < graph.values().size(); ++id) {
    const auto primal = gradients.primal_of.find(id);
    forward.shardings.push_back(primal == gradients.primal_of.end() ? sharding_from_operands(forward, id)
                                                                    : forward.shardings[primal->second].reduced());
  }
  return forward;
}

}  // namespace weft
