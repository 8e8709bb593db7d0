// Three nested loops: user priorities, rounds that admit more and more ops, and a worklist of steps. Shardings only
// grow, so it ends. The order of the visits is Shardy's, since it decides which axis reaches a value first.
#include "weft/sharding/propagation.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <set>

#include "weft/base/error.h"
#include "weft/graph/print.h"
#include "weft/sharding/axes.h"
#include "weft/sharding/propagation_step.h"

namespace weft {
namespace {

/// Each round admits what the one before it did, and more.
enum class Round : uint8_t { unshared_simple_ops, simple_ops, pass_through_factors, all_factors, forward_broadcasts };
constexpr Round all_rounds[] = {Round::unshared_simple_ops, Round::simple_ops, Round::pass_through_factors,
                                Round::all_factors, Round::forward_broadcasts};

Direction direction_in(Round round, OpRole role, FactorKind kind, bool shares_operand) {
  const bool simple_ops_admitted = round >= Round::simple_ops || !shares_operand;
  const bool factor_admitted =
      round >= (kind == FactorKind::pass_through ? Round::pass_through_factors : Round::all_factors);
  switch (role) {
    case OpRole::handover:
    case OpRole::result: return Direction::both;
    case OpRole::elementwise:
    case OpRole::rearrange: return simple_ops_admitted ? Direction::both : Direction::none;
    case OpRole::window:
      if (!factor_admitted && simple_ops_admitted) return Direction::forward;
      break;
    case OpRole::broadcast:
      // A broadcast's large result is better told by its users than by its small operand.
      if (factor_admitted && round < Round::forward_broadcasts) return Direction::backward;
      break;
    case OpRole::compute: break;
  }
  return factor_admitted ? Direction::both : Direction::none;
}

class Propagator {
 public:
  Propagator(const Graph& graph, const Mesh& mesh, const Annotations& annotations, Strategy strategy)
      : graph_(graph),
        mesh_(mesh),
        strategy_(strategy),
        users_(graph.values().size()),
        use_counts_(graph.values().size()),
        leaders_(graph.values().size()),
        arrivals_(graph.values().size()) {
    for (const Value& value : graph.values()) {
      const size_t rank = value.type.shape.size();
      shardings_.push_back({std::vector<Axes>(rank), std::vector<bool>(rank, true)});
    }
    index_nodes();
    form_groups(annotations.groups);
    for (const auto& [value, annotation] : annotations.values) take_annotation(value, annotation);
  }

  Propagation run() && {
    for (const int64_t priority : priorities_) {
      for (const auto& [leader, annotated] : annotated_) admit_priority(annotated, priority);
      for (const Round round : all_rounds) run_round(round);
    }
    Propagation result{.arrivals = std::move(arrivals_)};
    for (const ValueId leader : leaders_) {
      Sharding& sharding = result.shardings.emplace_back(Sharding{shardings_[leader].dims});
      if (annotated_.contains(leader)) sharding.partial = sorted_set(annotated_.at(leader).annotation->partial);
    }
    return result;
  }

 private:
  struct Annotated {
    ValueId value;
    const Annotation* annotation;
  };

  GrowingSharding& sharding_of(ValueId value) { return shardings_[leaders_[value]]; }

  void index_nodes() {
    for (const Node& node : graph_.nodes()) rules_.push_back(graph_.rule(node));
    for (auto node = static_cast<NodeId>(rules_.size()); node-- > 0;) {
      for (const ValueId input : graph_.nodes()[node].inputs) {
        users_[input].push_back(node);
        ++use_counts_[input];
      }
    }
    for (const Output& output : graph_.outputs()) ++use_counts_[output.value];
    waiting_.resize(rules_.size());
  }

  void form_groups(const std::vector<std::vector<ValueId>>& groups) {
    std::iota(leaders_.begin(), leaders_.end(), 0);
    for (const std::vector<ValueId>& group : groups) {
      for (const ValueId member : group) {
        if (graph_.value(member).type.shape != graph_.value(group[0]).type.shape) {
          refuse("{} and {}: they are in one sharding group but differ in shape; group only tensors of one shape",
                 describe(graph_, group[0]), describe(graph_, member));
        }
        join(leaders_[group[0]], leaders_[member]);
      }
    }
  }

  void join(ValueId leader, ValueId other) {
    if (leader == other) return;
    std::vector<ValueId> joined = members_of(leader);
    for (const ValueId member : members_of(other)) {
      leaders_[member] = leader;
      joined.push_back(member);
    }
    members_.erase(other);
    members_[leader] = std::move(joined);
  }

  std::vector<ValueId> members_of(ValueId value) const {
    const auto group = members_.find(leaders_[value]);
    return group == members_.end() ? std::vector{value} : group->second;
  }

  void take_annotation(ValueId value, const Annotation& annotation) {
    const std::string fault = find_fault(mesh_, annotation, graph_.value(value).type.shape.size());
    if (!fault.empty()) refuse("{}: {}; correct {}", describe(graph_, value), fault, annotation.origin);
    const Annotated& first = annotated_.emplace(leaders_[value], Annotated{value, &annotation}).first->second;
    if (!first.annotation->says_the_same(annotation)) {
      refuse("{} and {}: they are in one sharding group but are annotated differently; make {} and {} agree",
             describe(graph_, first.value), describe(graph_, value), first.annotation->origin, annotation.origin);
    }
    for (const DimAnnotation& dim : annotation.dims) priorities_.insert(dim.priority);
  }

  /// A dimension of a later priority stays closed and empty, and nothing else may take its axes.
  void admit_priority(const Annotated& annotated, int64_t priority) {
    const Annotation& annotation = *annotated.annotation;
    GrowingSharding& sharding = sharding_of(annotated.value);
    sharding.mesh = std::max(sharding.mesh, annotation.mesh);
    sharding.barred = annotation.replicated;
    sharding.barred.insert(sharding.barred.end(), annotation.partial.begin(), annotation.partial.end());
    for (size_t dim = 0; dim < annotation.dims.size(); ++dim) {
      const DimAnnotation& asked = annotation.dims[dim];
      sharding.open[dim] = asked.open && asked.priority <= priority;
      if (asked.priority > priority)
        sharding.barred.insert(sharding.barred.end(), asked.axes.begin(), asked.axes.end());
      if (asked.priority != priority) continue;
      append(sharding.dims[dim], asked.axes);
      for (const AxisRef& axis : sharding.dims[dim]) record({annotated.value, dim, axis});
    }
  }

  void record(const Arrival& arrival) {
    arrivals_[arrival.value].push_back(arrival);
    for (const ValueId member : members_of(arrival.value)) {
      if (member != arrival.value) arrivals_[member].push_back({member, arrival.dim, arrival.axis, arrival.value});
    }
  }

  void run_round(Round round) {
    for (auto node = static_cast<NodeId>(rules_.size()); node-- > 0;) wake(node);
    visit_results(round);
    while (!worklist_.empty()) {
      const NodeId node = worklist_.back();
      worklist_.pop_back();
      visit(node, round);
      waiting_[node] = false;
    }
    visit_results(round);
  }

  void visit_results(Round round) {
    for (NodeId node = 0; node < rules_.size(); ++node) {
      if (rules_[node].role == OpRole::result) visit(node, round);
    }
  }

  void wake(NodeId node) {
    if (node == no_node || waiting_[node] || rules_[node].role == OpRole::result) return;
    waiting_[node] = true;
    worklist_.push_back(node);
  }

  void visit(NodeId id, Round round) {
    const Node& node = graph_.nodes()[id];
    const std::vector<Direction> directions = directions_of(id, round);
    if (std::ranges::count(directions, Direction::none) == std::ssize(directions)) return;
    std::vector<ValueId> values = node.inputs;
    values.insert(values.end(), node.outputs.begin(), node.outputs.end());
    const std::optional<int> mesh = common_mesh(values);
    if (!mesh) return;
    std::vector<StepTensor> tensors;
    tensors.reserve(values.size());
    for (const ValueId value : values) tensors.push_back({&graph_.value(value).type, &sharding_of(value)});
    const std::vector<Growth> growths = propagate_across(mesh_, rules_[id], tensors, directions, strategy_);
    for (const Growth& growth : growths) apply(growth, id, values, *mesh);
  }

  std::vector<Direction> directions_of(NodeId node, Round round) const {
    const FactorRule& rule = rules_[node];
    const bool shares_operand = std::ranges::any_of(graph_.nodes()[node].inputs, [&](ValueId input) {
      return use_counts_[input] > 1 && !graph_.value(input).type.shape.empty();
    });
    std::vector<Direction> directions;
    directions.reserve(rule.factors.size());
    for (const Factor& factor : rule.factors) {
      const Direction admitted = direction_in(round, rule.role, factor.kind, shares_operand);
      const int both_allow = static_cast<int>(admitted) & static_cast<int>(rule.allowed);
      directions.push_back(factor.blocks_propagation ? Direction::none : static_cast<Direction>(both_allow));
    }
    return directions;
  }

  /// Nothing if two values differ in it.
  std::optional<int> common_mesh(const std::vector<ValueId>& values) {
    int common = -1;
    for (const ValueId value : values) {
      const int mesh = sharding_of(value).mesh;
      if (mesh >= 0 && common >= 0 && mesh != common) return std::nullopt;
      common = std::max(common, mesh);
    }
    return common;
  }

  void apply(const Growth& growth, NodeId node, const std::vector<ValueId>& neighbours, int mesh) {
    const ValueId value = neighbours[growth.tensor];
    GrowingSharding& sharding = sharding_of(value);
    // A value that the op has twice may have grown in this step already. The later growth stands.
    for (size_t dim = 0; dim < growth.dims.size(); ++dim) {
      for (const AxisRef& axis : after_prefix(growth.dims[dim], common_prefix(growth.dims[dim], sharding.dims[dim]))) {
        record({value, dim, axis, holder_of(axis, neighbours, node, growth.tensor, dim), node});
      }
    }
    sharding.dims = growth.dims;
    sharding.mesh = mesh;
    wake_around(value);
    for (const ValueId member : members_of(value)) wake_around(member);
  }

  /// The neighbour that offered an axis: one that has it on a factor of the dimension that received it.
  /// None has offered a manual axis.
  ValueId holder_of(const AxisRef& axis, const std::vector<ValueId>& neighbours, NodeId node, size_t receiver,
                    size_t receiving_dim) const {
    const DimFactors& factors = factors_of_tensor(rules_[node], receiver)[receiving_dim];
    for (size_t tensor = 0; tensor < neighbours.size(); ++tensor) {
      for (const Arrival& arrival : arrivals_[neighbours[tensor]]) {
        const DimFactors& held_on = factors_of_tensor(rules_[node], tensor)[arrival.dim];
        const bool same_factor = std::ranges::find_first_of(held_on, factors) != held_on.end();
        if (same_factor && clash(arrival.axis, axis)) return arrival.value;
      }
    }
    return -1;
  }

  void wake_around(ValueId value) {
    wake(graph_.value(value).producer);
    for (const NodeId user : users_[value]) wake(user);
  }

  const Graph& graph_;
  const Mesh& mesh_;
  Strategy strategy_;
  std::vector<FactorRule> rules_;
  std::vector<std::vector<NodeId>> users_;  // last first
  std::vector<int> use_counts_;
  std::vector<ValueId> leaders_;  // the member that holds a group's sharding; a value outside groups leads itself
  std::map<ValueId, std::vector<ValueId>> members_;  // by leader
  std::map<ValueId, Annotated> annotated_;           // by leader
  std::vector<GrowingSharding> shardings_;           // by leader
  std::set<int64_t> priorities_;
  std::vector<NodeId> worklist_;
  std::vector<bool> waiting_;
  std::vector<std::vector<Arrival>> arrivals_;
};

}  // namespace

std::vector<Arrival> Propagation::trace(ValueId value, AxisRef axis) const {
  std::vector<Arrival> way;
  while (value >= 0) {
    const auto first = std::ranges::find_if(arrivals[value], [&](const Arrival& at) { return clash(at.axis, axis); });
    if (first == arrivals[value].end()) break;
    way.push_back(*first);
    value = first->from;
    axis = first->axis;
  }
  return way;
}

Propagation propagate(const Graph& graph, const Mesh& mesh, const Annotations& annotations, Strategy strategy) {
  return Propagator(graph, mesh, annotations, strategy).run();
}

}  // namespace weft
