#pragma once

#include "weft/stablehlo/plan.h"

namespace weft::stablehlo {

/// A module whose @main has the program's signature, and is one manual computation over all axes: the program of one
/// device, with its collectives. All shardings must split evenly. Refuses what cannot be partitioned.
std::string partition(const Module& module, const FlatProgram& program, const std::vector<Sharding>& shardings,
                      const ProgramPlan& plan);

}  // namespace weft::stablehlo
