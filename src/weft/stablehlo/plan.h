// How each op of a sharded program is split, and the reshards around it.
#pragma once

#include "weft/sharding/reshard_plan.h"
#include "weft/stablehlo/runs.h"

namespace weft::stablehlo {

struct Route {
  Sharding from;
  std::vector<ReshardStep> steps;

  const Sharding& to() const { return steps.empty() ? from : steps.back().result; }
};

struct OpPlan {
  /// From each operand as it lies to the op, and from the op to each result as it is to lie.
  std::vector<Route> reads;
  std::vector<Route> makes;
  /// The unreduced axes that the op is told to carry from its operands to its first result. The routes lack them.
  Axes carried;
};

struct PlannedCollective {
  CollectiveKind kind;
  Axes axes;
  /// What one device sends each time that it runs.
  int64_t bytes;
  Runs runs;
  std::string cause;
};

struct ProgramPlan {
  std::vector<OpPlan> ops;
  /// A region that reads a value twice in one sharding moves it once.
  std::vector<PlannedCollective> collectives;
};

/// Whether all parts have one size.
bool divides(const Sharding& sharding, const Shape& shape);

ProgramPlan plan_program(const FlatProgram& program, const std::vector<Sharding>& shardings);

}  // namespace weft::stablehlo
