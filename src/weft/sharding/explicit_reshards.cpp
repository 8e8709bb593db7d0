#include "weft/sharding/explicit_reshards.h"

#include <algorithm>
#include <map>

#include "weft/base/error.h"
#include "weft/graph/print.h"
#include "weft/ops/elementwise.h"
#include "weft/sharding/manual.h"
#include "weft/sharding/op_sharding.h"
#include "weft/sharding/reshard.h"
#include "weft/sharding/sharded_rewrite.h"

namespace weft {
namespace {

class ReshardInserter {
 public:
  ReshardInserter(const ShardedGraph& wanted, const Mesh& mesh, const std::set<std::string>& weights,
                  SplitRule may_split)
      : wanted_(wanted), mesh_(mesh), weights_(weights), may_split_(may_split) {}

  ShardedGraph run() {
    check_manual_computations(wanted_, mesh_);
    for (const Output& output : wanted_.graph.outputs()) {
      if (output.accumulates) accumulated_.insert(output.value);
    }
    rewrite_sharded(wanted_, result_,
                    [&](const Node& node, const std::vector<Tensor>& inputs) { return place(node, inputs); });
    verify_shardings(result_, mesh_);
    return std::move(result_);
  }

 private:
  std::vector<Tensor> place(const Node& node, std::vector<Tensor> inputs) {
    if (const auto* reshard = node.as<Reshard>()) return {step(inputs[0], reshard->to, reshard->cause)};
    OpSharding plan = adds_partial_sums(node, inputs) ? keep_partial(inputs) : choose(node, inputs);
    if (node.op->passes_partial_sums()) pass_partial(result_.of(inputs[0]), plan);
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (result_.of(inputs[i]) == plan.operands[i]) continue;
      const std::string value = describe(wanted_.graph, node.inputs[i]);
      inputs[i] = step(inputs[i], plan.operands[i], fmt::format("{}, read by {}", value, node.op->name()));
    }
    std::vector<Tensor> results = result_.graph.add(node.op, inputs);
    for (size_t i = 0; i < results.size(); ++i) result_.set(results[i], plan.results[i]);
    for (size_t i = 0; i < results.size(); ++i) {
      const Sharding wanted = wanted_.shardings[node.outputs[i]].reduced();
      if (wanted.dims == plan.results[i].dims || (may_split_ != nullptr && accumulated_.contains(node.outputs[i])))
        continue;
      results[i] = step(results[i], wanted, describe(wanted_.graph, node.outputs[i]));
    }
    return results;
  }

  bool adds_partial_sums(const Node& node, const std::vector<Tensor>& inputs) const {
    const auto is_partial_sum = [&](Tensor input) {
      // If another use has had it reduced, as for the residual stream, that copy serves at no cost.
      const bool has_moved = copies_.contains({input.id, ""});
      return !result_.of(input).partial.empty() && result_.of(input).reduction == Reduction::sum && !has_moved;
    };
    return may_split_ == nullptr && node.as<Add>() != nullptr && std::ranges::all_of(inputs, is_partial_sum) &&
           result_.of(inputs[0]).dims == result_.of(inputs[1]).dims;
  }

  OpSharding keep_partial(const std::vector<Tensor>& inputs) const {
    const Sharding& first = result_.of(inputs[0]);
    const Sharding both{first.dims, partial_union(mesh_, first, result_.of(inputs[1]))};
    return {{both, both}, {both}};
  }

  void pass_partial(const Sharding& first, OpSharding& plan) const {
    if (first.dims != plan.operands[0].dims || first.reduction != Reduction::sum) return;
    plan.operands[0] = first;
    plan.results[0].partial = partial_union(mesh_, plan.results[0], first);
  }

  OpSharding choose(const Node& node, const std::vector<Tensor>& inputs) const {
    std::vector<ShardedTensor> operands;
    for (const Tensor& input : inputs) {
      const Value& value = result_.graph.value(input.id);
      operands.push_back({value.type, result_.of(input), value.producer == no_node && weights_.contains(value.name)});
    }
    std::vector<ShardedTensor> results;
    for (const ValueId id : node.outputs) {
      results.push_back({wanted_.graph.value(id).type, wanted_.shardings[id].reduced(), accumulated_.contains(id)});
    }
    const FactorRule rule = wanted_.graph.rule(node);
    std::vector<int> kept_whole;
    for (int factor = 0; may_split_ != nullptr && factor < std::ssize(rule.factors); ++factor) {
      if (!may_split_(node, rule, factor)) kept_whole.push_back(factor);
    }
    return choose_op_sharding(mesh_, rule, operands, results, kept_whole);
  }

  /// Uses that need the same sharding share one step. For an input that holds within a scope only, so that stages
  /// which share a weight need not share its copy.
  Tensor step(Tensor value, const Sharding& to, const std::string& cause) {
    if (result_.of(value) == to) return value;
    if (value.type().routed > 0 && result_.of(value).dims != to.dims) {
      refuse("{}: rows at experts cannot move from {} to {}; drop the --shard rule that splits them", cause,
             to_string(mesh_, result_.of(value)), to_string(mesh_, to));
    }
    const bool is_input = result_.graph.value(value.id).producer == no_node;
    std::vector<Tensor>& copies = copies_[{value.id, is_input ? result_.graph.place().scope : ""}];
    for (const Tensor& copy : copies) {
      if (result_.of(copy) == to) return copy;
    }
    return copies.emplace_back(result_.set(apply_op(Reshard(result_.of(value), to, cause), {value})[0], to));
  }

  const ShardedGraph& wanted_;
  const Mesh& mesh_;
  const std::set<std::string>& weights_;
  SplitRule may_split_;
  /// Values that go into accumulators, where being partial costs nothing.
  std::set<ValueId> accumulated_;
  ShardedGraph result_;
  std::map<std::pair<ValueId, std::string>, std::vector<Tensor>> copies_;
};

}  // namespace

ShardedGraph insert_reshards(const ShardedGraph& wanted, const Mesh& mesh, const std::set<std::string>& weights,
                             SplitRule may_split) {
  return ReshardInserter(wanted, mesh, weights, may_split).run();
}

Axes partial_union(const Mesh& mesh, const Sharding& a, const Sharding& b) {
  Sharding both = a;
  for (const AxisRef& axis : b.partial) {
    Sharding wider = both;
    wider.partial.insert(std::ranges::upper_bound(wider.partial, axis), axis);
    // An axis that overlaps one of `a`'s is left out. A reshard then reduces over it.
    if (find_fault(mesh, wider, a.dims.size()).empty()) both = wider;
  }
  return both.partial;
}

}  // namespace weft
