#include "weft/compile/passes/whole_ops.h"

#include <fmt/core.h>
#include <algorithm>
#include <list>

#include "weft/ops/elementwise.h"
#include "weft/ops/reduce.h"
#include "weft/ops/slice.h"
#include "weft/sharding/axes.h"
#include "weft/sharding/expand.h"

namespace weft {
namespace {

Annotations annotations_of(const Graph& graph, const PinnedShardings& pinned) {
  Annotations annotations;
  for (ValueId id = 0; id < graph.values().size(); ++id) {
    if (const auto pin = pinned.find(graph.value(id).name); pin != pinned.end())
      annotations.fix(id, pin->second, pin->first);
  }
  for (const Output& output : graph.outputs()) annotations.fix(output.value, pinned.at(output.name), output.name);
  return annotations;
}

/// Copies a graph. What depends on an op waits until that op's stack is full, or nothing else is left.
class Stacker {
 public:
  Stacker(const ShardedGraph& source, PinnedShardings& pinned)
      : source_(source), pinned_(pinned), copies_(source.graph.values().size(), -1) {}

  Graph run() {
    const Graph& graph = source_.graph;
    for (const ValueId id : graph.inputs()) copies_[id] = result_.input(graph.value(id).name, graph.value(id).type).id;
    for (const Node& node : graph.nodes()) offer(node);
    while (!stacks_.empty()) finish(stacks_.begin());
    for (const Output& output : graph.outputs()) result_.output(output, result_.tensor(copies_[output.value]));
    return std::move(result_);
  }

 private:
  using Stack = std::vector<const Node*>;

  void offer(const Node& node) {
    std::vector<Tensor> inputs;
    for (const ValueId id : node.inputs) {
      if (copies_[id] < 0) return waiting_.push_back(&node);
      inputs.push_back(result_.tensor(copies_[id]));
    }
    result_.enter(node.place);
    const int64_t ranks = node.op->batched() ? part_count(axes_across_whole_factors(source_, node)) : 1;
    if (ranks == 1) {
      for (size_t i = 0; const Tensor& result : result_.add(node.op, inputs)) copies_[node.outputs[i++]] = result.id;
      return;
    }
    auto stack = std::ranges::find_if(stacks_, [&](const Stack& others) { return key_of(*others[0]) == key_of(node); });
    if (stack == stacks_.end()) stack = stacks_.emplace(stack);
    stack->push_back(&node);
    if (std::ssize(*stack) == ranks) finish(stack);
  }

  std::tuple<std::string_view, std::string, TensorType, Sharding> key_of(const Node& node) const {
    return {node.op->name(), node.op->attributes(), source_.graph.value(node.inputs[0]).type,
            source_.shardings[node.inputs[0]]};
  }

  Tensor pin(Tensor value, const Sharding& sharding) {
    const Tensor use = separate_use(value);
    result_.label(use.id, fmt::format("stack {}", use.id), {});
    pinned_[result_.value(use.id).name] = sharding;
    return use;
  }

  void finish(std::list<Stack>::iterator place) {
    const Stack nodes = std::move(*place);
    stacks_.erase(place);
    const Axes axes = axes_across_whole_factors(source_, *nodes[0]);
    Sharding as_they_lie = source_.shardings[nodes[0]->inputs[0]], one_each{{axes}};
    for (const Axes& dim : as_they_lie.dims) one_each.dims.push_back(outside_of(dim, axes));
    as_they_lie.dims.emplace(as_they_lie.dims.begin());
    std::vector<Tensor> inputs;
    for (const Node* node : nodes) inputs.push_back(broadcast(result_.tensor(copies_[node->inputs[0]]), 0, {1}));
    const Tensor stacked = pin(pin(concatenate(inputs, 0), as_they_lie), one_each);
    const Tensor results = pin(pin(result_.add(nodes[0]->op->batched(), {&stacked, 1})[0], one_each), as_they_lie);
    for (int64_t i = 0; i < std::ssize(nodes); ++i)
      copies_[nodes[i]->outputs[0]] = sum(narrow(results, 0, i, 1), 0, 1).id;
    for (const Node* node : std::exchange(waiting_, {})) offer(*node);
  }

  const ShardedGraph& source_;
  PinnedShardings& pinned_;
  Graph result_;
  std::vector<ValueId> copies_;
  std::list<Stack> stacks_;
  std::vector<const Node*> waiting_;
};

}  // namespace

ShardedGraph shard_sharing_whole_ops(Graph graph, const Mesh& mesh, PinnedShardings pinned) {
  const Annotate annotate = [&](const Graph& now) { return annotations_of(now, pinned); };
  if (std::ranges::any_of(graph.nodes(), [](const Node& node) { return node.op->batched() != nullptr; })) {
    const ShardedGraph plain{graph, propagate(graph, mesh, annotate(graph)).shardings};
    graph = Stacker(plain, pinned).run();
  }
  return shard_and_expand(std::move(graph), mesh, annotate).sharded;
}

}  // namespace weft
