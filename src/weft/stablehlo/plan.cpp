#include "weft/stablehlo/plan.h"

#include <algorithm>

#include "weft/sharding/axes.h"
#include "weft/sharding/op_sharding.h"
#include "weft/stablehlo/rules.h"

namespace weft::stablehlo {
namespace {

CollectiveKind kind_of_collective(std::string_view name) {
  for (const CollectiveKind kind : {CollectiveKind::all_gather, CollectiveKind::all_reduce, CollectiveKind::all_to_all,
                                    CollectiveKind::reduce_scatter}) {
    if (name.ends_with(to_string(kind))) return kind;
  }
  return CollectiveKind::permute;
}

/// A factor that no operand has is made whole and then sliced, unless the result is the same all along it.
FactorRule local_rule(const FlatOp& op) {
  FactorRule rule = op.rule;
  std::vector<bool> splits(rule.factors.size(), rule.role == OpRole::broadcast);
  for (const TensorFactors& operand : rule.operands) {
    for (const DimFactors& dim : operand) {
      for (const int factor : dim) splits[factor] = true;
    }
  }
  const bool is_iota = op.source->short_name() == "iota";
  for (int factor = 0; factor < splits.size(); ++factor) {
    if (is_iota && factor != op.source->integer({"dim", "iota_dimension"})) continue;
    if (!splits[factor]) rule.factors[factor].kind = FactorKind::need_replication;
  }
  return rule;
}

/// Goes by way of what both ends share where the direct way has uneven parts and the ends have none, or where it would
/// keep terms that are not to be added.
Route find_route(const Shape& shape, const Sharding& from, const Sharding& to, bool adds) {
  Route route{from, plan_reshard(from, to)};
  const auto is_even = [&](const ReshardStep& step) { return divides(step.result, shape); };
  const bool turns_uneven = divides(from, shape) && divides(to, shape) && !std::ranges::all_of(route.steps, is_even);
  if (!turns_uneven && (adds || to.partial.empty())) return route;
  Sharding shared;
  for (size_t dim = 0; dim < shape.size(); ++dim) shared.dims.push_back(common_prefix(from.dims[dim], to.dims[dim]));
  route.steps = plan_reshard(from, shared);
  for (ReshardStep& step : plan_reshard(shared, to)) route.steps.push_back(std::move(step));
  return route;
}

class ProgramPlanner {
 public:
  ProgramPlanner(const FlatProgram& program, const std::vector<Sharding>& shardings)
      : program_(program), mesh_(program.mesh), shardings_(shardings), runs_(count_runs(program)) {}

  ProgramPlan run() && {
    for (const FlatOp& op : program_.ops) {
      plan_.ops.push_back(op.kind == FlatKind::group ? OpPlan() : plan_op(op));
      list_collectives(op, plan_.ops.back());
    }
    return std::move(plan_);
  }

 private:
  std::vector<ShardedTensor> tensors(const std::vector<ValueId>& ids, const Axes& carried) const {
    std::vector<ShardedTensor> found;
    for (const ValueId id : ids) {
      ShardedTensor& tensor = found.emplace_back(ShardedTensor{program_.values[id].type, shardings_[id]});
      tensor.sharding.partial = outside_of(tensor.sharding.partial, carried);
    }
    return found;
  }

  Axes carried_axes(const FlatOp& op) const {
    Axes carried = op.outputs.empty() ? Axes() : shardings_[op.outputs[0]].partial;
    std::erase_if(carried, [&](const AxisRef& axis) {
      return std::ranges::none_of(op.inputs, [&](ValueId id) { return clash(axis, shardings_[id].partial); });
    });
    return carried;
  }

  OpPlan plan_op(const FlatOp& op) const {
    const bool computes = op.computes() || op.kind == FlatKind::control;
    OpPlan plan{.carried = computes ? carried_axes(op) : Axes()};
    const std::vector<ShardedTensor> operands = tensors(op.inputs, plan.carried);
    const std::vector<ShardedTensor> results = tensors(op.outputs, plan.carried);
    const OpSharding chosen = computes ? choose_op_sharding(mesh_, local_rule(op), operands, results)
                                       : OpSharding{{operands.size(), results[0].sharding}, {results[0].sharding}};
    for (size_t i = 0; i < operands.size(); ++i) {
      plan.reads.push_back(find_route(operands[i].type.shape, operands[i].sharding, chosen.operands[i], true));
    }
    const bool adds = !computes || combiner_of(*op.source) == "add";
    for (size_t i = 0; i < results.size(); ++i) {
      plan.makes.push_back(find_route(results[i].type.shape, chosen.results[i], results[i].sharding, adds));
    }
    return plan;
  }

  void list_collectives(const FlatOp& op, const OpPlan& plan) {
    for (size_t i = 0; i < plan.reads.size(); ++i) {
      std::vector<Sharding>& made = copies_[{op.inputs[i], op.region_of(i)}];
      if (std::ranges::count(made, plan.reads[i].to()) > 0) continue;
      made.push_back(plan.reads[i].to());
      list_route(op, op.region_of(i), op.inputs[i], "reads", plan.reads[i]);
    }
    for (size_t i = 0; !op.collective_axes.empty() && i < plan.reads.size(); ++i) {
      const ReshardStep move{kind_of_collective(op.source->name), op.collective_axes, plan.reads[i].to()};
      list_step(op, op.region, op.inputs[i], move.result, move, "is called by the program");
    }
    for (size_t i = 0; i < plan.makes.size(); ++i) list_route(op, op.region, op.outputs[i], "makes", plan.makes[i]);
  }

  void list_route(const FlatOp& op, int region, ValueId id, std::string_view verb, const Route& route) {
    const Sharding* from = &route.from;
    for (const ReshardStep& move : route.steps) {
      if (!is_local(move.kind)) {
        list_step(op, region, id, *from, move,
                  fmt::format("{} {}, which goes from {} to {}", verb, program_.values[id].name(),
                              to_string(mesh_, route.from), to_string(mesh_, route.to())));
      }
      from = &move.result;
    }
  }

  void list_step(const FlatOp& op, int region, ValueId id, const Sharding& from, const ReshardStep& move,
                 std::string_view cause) {
    const std::string source = op.source_line.empty() ? "" : " (" + op.source_line + ")";
    plan_.collectives.push_back(
        {move.kind, move.axes, sent_bytes(mesh_, program_.values[id].type, from, move), runs_[region],
         fmt::format("{} on line {}{} {}", op.source->name, op.source->place->line, source, cause)});
  }

  const FlatProgram& program_;
  const Mesh& mesh_;
  const std::vector<Sharding>& shardings_;
  std::vector<Runs> runs_;
  std::map<std::pair<ValueId, int>, std::vector<Sharding>> copies_;  // what each region has made of each value
  ProgramPlan plan_;
};

}  // namespace

bool divides(const Sharding& sharding, const Shape& shape) {
  return std::ranges::equal(sharding.dims, shape,
                            [](const Axes& axes, int64_t size) { return size % part_count(axes) == 0; });
}

ProgramPlan plan_program(const FlatProgram& program, const std::vector<Sharding>& shardings) {
  return ProgramPlanner(program, shardings).run();
}

}  // namespace weft::stablehlo
